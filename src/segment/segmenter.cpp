// Starts from seeds and merges neighbours greedily, those that save the most bytes first.
#include "segment/segmenter.h"

#include <map>

#include "llvm/ADT/DenseSet.h"
#include "segment/group_order.h"
#include "segment/seeds.h"
#include "support/library_thread.h"

namespace fusewright {
namespace {

// Each takes a pointer, and perhaps sizes and strides, of a kernel's 32 KB of parameters, and a
// thread's registers while its load is in flight.
constexpr size_t max_accesses = 48;
// Views leave no operation behind, so they need a limit of their own.
constexpr size_t max_segment_nodes = 384;
// Each sweep along a row is a loop nest on a CPU, and LLVM's time grows faster than their number.
// One more store and load costs little beside so many sweeps.
constexpr int max_cpu_sweeps = 8;
// A merge can make a refused one possible. Chains of that are short, and a bound keeps this linear.
constexpr int max_rounds = 4;

/// Two seeds, of which the second reads `value`, and the first writes or also reads it.
struct Link {
  int first = 0;
  int second = 0;
  NodeId value = 0;
  int64_t saved_bytes = 0;
  std::optional<Refusal> refusal;
};

struct Group {
  Segment segment;
  std::optional<double> nanoseconds;
  /// Changes whenever the group does.
  int version = 0;
};

std::vector<NodeId> unionOf(llvm::ArrayRef<NodeId> a, llvm::ArrayRef<NodeId> b) {
  std::vector<NodeId> both;
  std::set_union(a.begin(), a.end(), b.begin(), b.end(), std::back_inserter(both));
  return both;
}

class Segmenter {
 public:
  Segmenter(const BoundGraph& bound, llvm::ArrayRef<NodeId> outputs, const DeviceInfo& device,
            std::vector<Segment> seeds, llvm::ArrayRef<SeparateCheck> checks)
      : bound_(bound),
        device_(device),
        outputs_(outputs.begin(), outputs.end()),
        order_(static_cast<int>(seeds.size())) {
    for (const auto& [early, late] : orderSeeds(bound, seeds, checks, device.isCpu()))
      order_.addEdge(early, late);
    for (Segment& seed : seeds) groups_.push_back({std::move(seed), std::nullopt, next_version_++});
    findLinks();
  }

  Segmentation run() {
    bool changed = true;
    for (int round = 0; round < max_rounds && changed; ++round) {
      changed = false;
      for (Link& link : links_) changed |= tryLink(link);
    }
    return result();
  }

 private:
  bool isCall(int group) const { return groups_[group].segment.isCall(bound_.graph()); }

  void addLink(int first, int second, NodeId value, int64_t saved_bytes) {
    if (!groups_[first].segment.stays_alone && !groups_[second].segment.stays_alone)
      links_.push_back({first, second, value, saved_bytes});
  }

  void findLinks() {
    llvm::DenseMap<NodeId, int> writers;
    int last_call = -1;
    for (int group = 0; group < static_cast<int>(groups_.size()); ++group) {
      // Calls keep their order. An opaque one may have effects, as a collective does. The order of
      // products bounds the memory in use: merging the kernels of several layers would undo
      // activation checkpointing.
      if (isCall(group) && last_call >= 0) order_.addEdge(last_call, group);
      if (isCall(group)) last_call = group;
      for (const NodeId value : groups_[group].segment.results) writers[value] = group;
      for (const NodeId value : inputsOf(bound_, groups_[group].segment)) {
        const int64_t bytes = bound_.bytes(value);
        if (const auto writer = writers.find(value); writer != writers.end()) {
          order_.addEdge(writer->second, group);
          addLink(writer->second, group, value, 2 * bytes);
        }
        if (isCall(group)) continue;
        // Linking only neighbouring readers keeps the count linear; merges join the rest.
        llvm::SmallVector<int, 2>& readers = readers_[value];
        if (!readers.empty()) addLink(readers.back(), group, value, bytes);
        readers.push_back(group);
      }
    }
    llvm::stable_sort(links_,
                      [](const Link& a, const Link& b) { return a.saved_bytes > b.saved_bytes; });
  }

  bool tryLink(Link& link) {
    int early = order_.find(link.first);
    int late = order_.find(link.second);
    if (early == late) return false;
    if (order_.rank(early) > order_.rank(late)) std::swap(early, late);

    std::optional<GroupOrder::Between> between = order_.findBetween(early, late);
    if (!between) {
      link.refusal = {RefusalKind::Cycle, "other segments must run between them"};
      return false;
    }
    const auto [known, is_new] =
        refusals_.try_emplace({groups_[early].version, groups_[late].version});
    if (is_new) known->second = tryMerge(early, late);
    link.refusal = known->second;
    if (!link.refusal) order_.merge(early, late, std::move(*between));
    return !link.refusal;
  }

  std::optional<Refusal> tryMerge(int early, int late) {
    throwIfCancelled();
    Segment merged = join(early, late);
    const OrRefusal<double> answer = estimate(merged);
    if (const auto* refusal = std::get_if<Refusal>(&answer)) return *refusal;
    const double together = std::get<double>(answer);
    const double apart = nanoseconds(early) + nanoseconds(late);
    if (together > apart) {
      return Refusal{RefusalKind::Slower, fmt::format("one kernel would repeat work or scatter its "
                                                      "accesses: about {:.0f} us against {:.0f}",
                                                      together / 1e3, apart / 1e3)};
    }
    groups_[early] = {};
    groups_[late] = {std::move(merged), together, next_version_++};
    return std::nullopt;
  }

  Segment join(int early, int late) {
    const Segment& a = groups_[early].segment;
    const Segment& b = groups_[late].segment;
    Segment both{unionOf(a.nodes, b.nodes), unionOf(a.results, b.results)};
    const auto is_inside = [&](int reader) {
      return order_.find(reader) == early || order_.find(reader) == late;
    };
    llvm::erase_if(both.results, [&](NodeId value) {
      return !outputs_.contains(value) && llvm::all_of(readers_[value], is_inside);
    });
    return both;
  }

  OrRefusal<double> estimate(const Segment& segment) const {
    if (segment.nodes.size() > max_segment_nodes)
      return Refusal{RefusalKind::TooLarge,
                     fmt::format("a kernel may have at most {} ops", max_segment_nodes)};
    const OrRefusal<ScheduledSpace> answer = scheduleSegment(bound_, segment, device_);
    if (const auto* refusal = std::get_if<Refusal>(&answer)) return *refusal;
    const auto& [space, runtime, choice] = std::get<ScheduledSpace>(answer);
    if (runtime.accesses.size() > max_accesses)
      return Refusal{RefusalKind::TooLarge,
                     fmt::format("a kernel may have at most {} loads and stores", max_accesses)};
    if (device_.isCpu() && runtime.sweeps > max_cpu_sweeps)
      return Refusal{
          RefusalKind::TooLarge,
          fmt::format("a kernel may go along its rows at most {} times", max_cpu_sweeps)};
    return estimateNanoseconds(choice.schedule, runtime, device_);
  }

  double nanoseconds(int id) {
    Group& group = groups_[id];
    if (!group.nanoseconds) {
      const OrRefusal<double> answer = estimate(group.segment);
      group.nanoseconds = std::holds_alternative<double>(answer) ? std::get<double>(answer) : 0;
    }
    return *group.nanoseconds;
  }

  Segmentation result() {
    std::map<int, int> by_rank;
    for (int group = 0; group < static_cast<int>(groups_.size()); ++group) {
      if (order_.find(group) == group) by_rank[order_.rank(group)] = group;
    }
    Segmentation result;
    std::vector<int> places(groups_.size());
    for (const auto& [rank, group] : by_rank) {
      places[group] = static_cast<int>(result.segments.size());
      result.segments.push_back(std::move(groups_[group].segment));
    }
    llvm::DenseSet<std::pair<int, int>> seen;
    for (Link& link : links_) {
      const auto [first, second] =
          std::minmax(places[order_.find(link.first)], places[order_.find(link.second)]);
      if (first != second && link.refusal && seen.insert({first, second}).second)
        result.cuts.push_back({first, second, link.value, std::move(*link.refusal)});
    }
    llvm::sort(result.cuts, [](const Cut& a, const Cut& b) {
      return std::tie(a.first, a.second) < std::tie(b.first, b.second);
    });
    return result;
  }

  const BoundGraph& bound_;
  const DeviceInfo& device_;
  llvm::DenseSet<NodeId> outputs_;
  GroupOrder order_;
  std::vector<Group> groups_;
  std::vector<Link> links_;
  /// The seeds that read each value.
  llvm::DenseMap<NodeId, llvm::SmallVector<int, 2>> readers_;
  /// By the versions of the two groups.
  llvm::DenseMap<std::pair<int, int>, std::optional<Refusal>> refusals_;
  int next_version_ = 0;
};

}  // namespace

OrRefusal<ScheduledSpace> scheduleSegment(const BoundGraph& bound, const Segment& segment,
                                          const DeviceInfo& device) {
  ScheduledSpace scheduled;
  if (const NodeId first = segment.nodes[0]; bound.graph()[first].isProduct()) {
    scheduled.runtime = analyzeProduct(bound, first, device);
  } else {
    OrRefusal<IterationSpace> space = mapSegment(bound, segment, device.batch_invariant);
    if (auto* refusal = std::get_if<Refusal>(&space)) return std::move(*refusal);
    scheduled.space = std::get<IterationSpace>(std::move(space));
    scheduled.runtime = analyze(scheduled.space);
  }
  OrRefusal<Choice> choice = chooseSchedule(scheduled.runtime, device);
  if (auto* refusal = std::get_if<Refusal>(&choice)) return std::move(*refusal);
  scheduled.choice = std::get<Choice>(std::move(choice));
  return scheduled;
}

Segmentation segmentGraph(const BoundGraph& bound, llvm::ArrayRef<NodeId> outputs,
                          const DeviceInfo& device, llvm::ArrayRef<SeparateCheck> checks) {
  return Segmenter(bound, outputs, device, seedSegments(bound, outputs), checks).run();
}

}  // namespace fusewright
