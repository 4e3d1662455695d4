#include "segment/seed_order.h"

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "segment/seeds.h"

namespace fusewright {
namespace {

bool isWrite(const BoundGraph& bound, const Segment& seed) {
  return !seed.results.empty() && bound.graph()[seed.results[0]].isWrite();
}

bool changesInput(const BoundGraph& bound, const Segment& seed) {
  return llvm::any_of(seed.results, [&](NodeId id) {
    return bound.graph()[bound[id].storage.buffer].kind == NodeKind::Input;
  });
}

/// Builds a new order of the seeds, in which each still follows all that it depends on.
class Sequencer {
 public:
  Sequencer(const BoundGraph& bound, llvm::ArrayRef<Segment> seeds)
      : predecessors_(seeds.size()), follows_write_(seeds.size()), is_placed_(seeds.size()) {
    int last_call = -1;
    for (int number = 0; number < std::ssize(seeds); ++number) {
      const Segment& seed = seeds[number];
      llvm::SmallVector<int, 4>& before = predecessors_[number];
      for (const NodeId input : inputsOf(bound, seed)) {
        if (writers_.contains(input)) before.push_back(writers_.at(input));
      }
      if (seed.isOpaque(bound.graph())) {
        if (last_call >= 0) before.push_back(last_call);
        last_call = number;
      }
      follows_write_[number] =
          (isWrite(bound, seed) && changesInput(bound, seed)) ||
          llvm::any_of(before, [&](int other) { return follows_write_.test(other); });
      for (const NodeId result : seed.results) writers_[result] = number;
    }
  }

  int seedOf(NodeId result) const { return writers_.at(result); }
  bool dependsOnWrite(int seed) const { return follows_write_[seed]; }
  llvm::ArrayRef<int> order() const { return order_; }

  /// Appends the seed, after whatever it depends on that has no place yet.
  void place(int seed) {
    const size_t first = order_.size();
    append(seed);
    for (size_t next = first; next < order_.size(); ++next) {
      for (const int predecessor : predecessors_[order_[next]]) append(predecessor);
    }
    llvm::sort(llvm::drop_begin(order_, first));
  }

 private:
  void append(int seed) {
    if (!is_placed_[seed]) order_.push_back(seed);
    is_placed_.set(seed);
  }

  std::vector<llvm::SmallVector<int, 4>> predecessors_;
  llvm::DenseMap<NodeId, int> writers_;
  llvm::BitVector follows_write_;
  llvm::BitVector is_placed_;
  std::vector<int> order_;
};

std::vector<Segment> withChecksMoved(const BoundGraph& bound, std::vector<Segment> seeds,
                                     llvm::ArrayRef<SeparateCheck> checks, bool go_first) {
  Sequencer sequencer(bound, seeds);
  for (const SeparateCheck& separate : checks) {
    const int seed = sequencer.seedOf(separate.check);
    if (!go_first) continue;
    // Merged with a kernel that changes an input, it would fail too late.
    seeds[seed].stays_alone = true;
    if (!sequencer.dependsOnWrite(seed)) sequencer.place(seed);
  }
  for (const auto& [number, seed] : llvm::enumerate(seeds)) {
    const NodeId place = placeOf(bound.graph(), seed);
    for (; !checks.empty() && checks.front().node <= place; checks = checks.drop_front())
      sequencer.place(sequencer.seedOf(checks.front().check));
    sequencer.place(static_cast<int>(number));
  }
  std::vector<Segment> moved;
  for (const int number : sequencer.order()) moved.push_back(std::move(seeds[number]));
  return moved;
}

}  // namespace

std::vector<std::pair<int, int>> orderSeeds(const BoundGraph& bound, std::vector<Segment>& seeds,
                                            llvm::ArrayRef<SeparateCheck> checks,
                                            bool stops_at_faults) {
  if (!checks.empty()) seeds = withChecksMoved(bound, std::move(seeds), checks, stops_at_faults);
  llvm::DenseSet<NodeId> check_nodes;
  for (const SeparateCheck& separate : checks) check_nodes.insert(separate.check);

  std::vector<std::pair<int, int>> edges;
  llvm::DenseMap<BufferId, llvm::SmallVector<int, 4>> readers;
  int last_call = -1;
  int last_check = -1;
  for (int number = 0; number < std::ssize(seeds); ++number) {
    const Segment& seed = seeds[number];
    const auto follow = [&](int earlier) {
      if (earlier >= 0) edges.emplace_back(earlier, number);
    };
    const bool is_write = isWrite(bound, seed);
    if (is_write)
      llvm::for_each(std::exchange(readers[bound[seed.results[0]].storage.buffer], {}), follow);
    if (changesInput(bound, seed) && (is_write || stops_at_faults)) {
      follow(last_call);
      follow(last_check);
    }
    if (seed.isOpaque(bound.graph())) {
      last_call = number;
    } else if (stops_at_faults && check_nodes.contains(seed.results[0])) {
      follow(std::exchange(last_check, number));
    }
    for (const NodeId input : inputsOf(bound, seed))
      readers[bound[input].storage.buffer].push_back(number);
  }
  return edges;
}

}  // namespace fusewright
