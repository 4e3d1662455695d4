// Starts from seeds and merges neighbours greedily, those that save the most bytes first.
#include "segment/segmenter.h"

#include <map>

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/SetVector.h"
#include "segment/group_order.h"
#include "segment/seeds.h"
#include "support/library_thread.h"

namespace fusewright {
namespace {

// Each takes a pointer, and perhaps sizes and strides, of a kernel's 32 KB of parameters, and a
// thread's registers while its load is in flight.
constexpr int max_accesses = 48;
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
  /// The links to other groups, in the order of their savings.
  std::vector<Link*> links;
  bool has_matmul = false;
};

std::vector<NodeId> unionOf(llvm::ArrayRef<NodeId> a, llvm::ArrayRef<NodeId> b) {
  std::vector<NodeId> both;
  std::set_union(a.begin(), a.end(), b.begin(), b.end(), std::back_inserter(both));
  return both;
}

/// A value that must end its kernel, if the segment both computes and reads one.
std::optional<NodeId> findCrossedEnd(const Graph& graph, const Segment& segment) {
  for (const NodeId id : segment.nodes) {
    for (const NodeId operand : graph[id].operands) {
      if (graph[operand].ends_kernel && llvm::binary_search(segment.nodes, operand)) return operand;
    }
  }
  return std::nullopt;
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
    for (Segment& seed : seeds) {
      const bool has_matmul = seed.isBareProduct(bound.graph());
      groups_.push_back({std::move(seed), std::nullopt, next_version_++, {}, has_matmul});
    }
    // An output may lie in the memory of a product that it only shows.
    for (const Output& output : bound.graph().outputs) {
      if (const std::optional<NodeId> shown = bound[output.node].shown) outputs_.insert(*shown);
    }
    findLinks();
  }

  Segmentation run() {
    bool changed = true;
    for (int round = 0; round < max_rounds && changed; ++round) {
      changed = false;
      for (Link& link : links_) {
        if (!tryLink(link)) continue;
        changed = true;
        offerToMatmuls(link.second);
      }
    }
    return result();
  }

 private:
  bool isCall(int group) const { return groups_[group].segment.isCall(bound_.graph()); }

  void addLink(int first, int second, NodeId value, int64_t saved_bytes) {
    if (!groups_[first].segment.stays_alone && !groups_[second].segment.stays_alone)
      links_.push_back({first, second, value, saved_bytes});
  }

  /// Links a matmul to the last one with the same left operand. `left_readers` has those.
  void linkToSibling(int group, llvm::DenseMap<NodeId, int>& left_readers) {
    const NodeId left = bound_.graph()[groups_[group].segment.nodes[0]].operands[0];
    const auto [sibling, is_first] = left_readers.try_emplace(left, group);
    if (is_first) return;
    addLink(sibling->second, group, bound_[left].shown.value_or(left), bound_.bytes(left));
    sibling->second = group;
  }

  void findLinks() {
    llvm::DenseMap<NodeId, int> writers;
    llvm::DenseMap<NodeId, int> left_readers;
    int last_call = -1;
    for (int group = 0; group < static_cast<int>(groups_.size()); ++group) {
      // Calls keep their order. An opaque one may have effects, as a collective does. The order of
      // products bounds the memory in use: merging the kernels of several layers would undo
      // activation checkpointing.
      if (isCall(group) && last_call >= 0) order_.addEdge(last_call, group);
      if (isCall(group)) last_call = group;
      for (const NodeId value : groups_[group].segment.results) writers[value] = group;
      if (groups_[group].segment.isBareProduct(bound_.graph())) linkToSibling(group, left_readers);
      for (const NodeId value : inputsOf(bound_, groups_[group].segment)) {
        const int64_t bytes = bound_.bytes(value);
        const auto writer = writers.find(value);
        if (writer != writers.end()) order_.addEdge(writer->second, group);
        if (isCall(group)) {
          // Its operands stay in memory, whatever their writers merge with.
          outputs_.insert(value);
          continue;
        }
        if (writer != writers.end()) addLink(writer->second, group, value, 2 * bytes);
        // Linking only neighbouring readers keeps the count linear; merges join the rest.
        llvm::SmallVector<int, 2>& readers = readers_[value];
        if (!readers.empty()) addLink(readers.back(), group, value, bytes);
        readers.push_back(group);
      }
    }
    llvm::stable_sort(links_,
                      [](const Link& a, const Link& b) { return a.saved_bytes > b.saved_bytes; });
    for (Link& link : links_) {
      groups_[link.first].links.push_back(&link);
      groups_[link.second].links.push_back(&link);
    }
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

  /// A group that has grown may now be worth fusing into a matmul that it reads. That must be tried
  /// at once, since its next merge may add something that no epilogue can have.
  void offerToMatmuls(int group) {
    // A merge changes the group's own list.
    const std::vector<Link*> links = groups_[order_.find(group)].links;
    for (Link* link : links) {
      if (bound_.graph()[link->value].isProduct() &&
          order_.find(link->second) == order_.find(group))
        tryLink(*link);
    }
  }

  std::optional<Refusal> tryMerge(int early, int late) {
    throwIfCancelled();
    Segment merged = join(early, late);
    const OrRefusal<double> answer = estimate(merged);
    if (const auto* refusal = std::get_if<Refusal>(&answer)) return *refusal;
    const double together = std::get<double>(answer);
    if (hasMatmul(early) || hasMatmul(late)) {
      const double apart = leastNanoseconds(early) + leastNanoseconds(late);
      if (together > apart && device_.prefers_libraries) {
        return Refusal{RefusalKind::Slower,
                       fmt::format("a generated matmul would take about {:.0f} us with it, against "
                                   "{:.0f} for the two apart",
                                   together / 1e3, apart / 1e3)};
      }
    } else if (const double apart = nanoseconds(early) + nanoseconds(late); together > apart) {
      return Refusal{RefusalKind::Slower, fmt::format("one kernel would repeat work or scatter its "
                                                      "accesses: about {:.0f} us against {:.0f}",
                                                      together / 1e3, apart / 1e3)};
    }
    groups_[late] = {std::move(merged), together, next_version_++, linksLeaving(early, late),
                     hasMatmul(early) || hasMatmul(late)};
    groups_[early] = {};
    return std::nullopt;
  }

  /// The links of two groups, except those that join them.
  std::vector<Link*> linksLeaving(int early, int late) const {
    std::vector<Link*> links;
    std::ranges::set_symmetric_difference(groups_[early].links, groups_[late].links,
                                          std::back_inserter(links));
    return links;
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
    if (const std::optional<NodeId> value = findCrossedEnd(bound_.graph(), segment))
      return Refusal{RefusalKind::Slower, fmt::format("{} is stored before it is read",
                                                      describe(bound_.graph(), *value))};
    const OrRefusal<ScheduledSpace> answer = scheduleSegment(bound_, segment, device_);
    if (const auto* refusal = std::get_if<Refusal>(&answer)) return *refusal;
    const auto& [space, runtime, choice] = std::get<ScheduledSpace>(answer);
    if (runtime.countRecords() > max_accesses)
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

  bool hasMatmul(int group) const { return groups_[group].has_matmul; }

  /// The groups without a matmul that this one shares a link with.
  llvm::SmallSetVector<int, 4> plainNeighboursOf(int group) {
    llvm::SmallSetVector<int, 4> neighbours;
    for (const Link* link : groups_[group].links) {
      const int first = order_.find(link->first);
      const int other = first == group ? order_.find(link->second) : first;
      if (!hasMatmul(other)) neighbours.insert(other);
    }
    return neighbours;
  }

  /// What a group costs if it does not become a matmul's epilogue. It may then still merge with
  /// another neighbour, and cost only what it adds to that, as a residual adds little to a norm.
  double leastNanoseconds(int group) {
    double least = nanoseconds(group);
    if (hasMatmul(group)) return least;
    for (const int other : plainNeighboursOf(group)) {
      const bool is_first = order_.rank(group) < order_.rank(other);
      const int early = is_first ? group : other;
      const int late = is_first ? other : group;
      if (!order_.findBetween(early, late)) continue;
      const OrRefusal<double> together = estimate(join(early, late));
      if (const auto* time = std::get_if<double>(&together))
        least = std::min(least, *time - nanoseconds(other));
    }
    return least;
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

Segmentation segmentGraph(const BoundGraph& bound, llvm::ArrayRef<NodeId> outputs,
                          const DeviceInfo& device, llvm::ArrayRef<SeparateCheck> checks) {
  return Segmenter(bound, outputs, device, seedSegments(bound, outputs), checks).run();
}

}  // namespace fusewright
