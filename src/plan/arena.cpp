#include "plan/arena.h"

#include "llvm/ADT/Sequence.h"

namespace fusewright {
namespace {

int64_t mostAlive(llvm::ArrayRef<Lifetime> lifetimes) {
  std::map<size_t, int64_t> changes;
  for (const Lifetime& own : lifetimes) {
    changes[own.first] += own.bytes;
    changes[own.last + 1] -= own.bytes;
  }
  int64_t alive = 0;
  int64_t most = 0;
  for (const auto& [action, change] : changes) most = std::max(most, alive += change);
  return most;
}

}  // namespace

/// The largest go first, each into the lowest gap among those that it is alive with.
Arena::Arena(llvm::ArrayRef<Lifetime> lifetimes)
    : offsets(lifetimes.size()), live_bytes(mostAlive(lifetimes)) {
  auto order = llvm::to_vector(llvm::seq(lifetimes.size()));
  llvm::stable_sort(order,
                    [&](size_t a, size_t b) { return lifetimes[a].bytes > lifetimes[b].bytes; });
  std::vector<size_t> by_offset;
  for (const size_t number : order) {
    const Lifetime& own = lifetimes[number];
    int64_t& offset = offsets[number];
    for (const size_t other : by_offset) {
      if (lifetimes[other].last < own.first || own.last < lifetimes[other].first) continue;
      if (offset + own.bytes <= offsets[other]) break;
      const int64_t end = checkedAdd(offsets[other], lifetimes[other].bytes);
      offset = std::max(offset, ceilDiv(end, arena_alignment) * arena_alignment);
    }
    const auto is_before = [&](size_t other) { return offsets[other] <= offset; };
    by_offset.insert(llvm::partition_point(by_offset, is_before), number);
    bytes = std::max(bytes, offset + own.bytes);
  }
}

std::map<BufferId, Lifetime> lifetimesIn(const LaunchPlan& launch_plan, const Sizes& units) {
  std::map<BufferId, Lifetime> alive;
  std::map<BufferId, Lifetime> ended;
  for (const auto& [number, action] : llvm::enumerate(launch_plan.actions)) {
    for (const auto& [buffer, bytes] : action.allocations)
      alive[buffer] = {bytes.evaluate(units), number};
    for (const BufferId buffer : action.releases) {
      if (auto own = alive.extract(buffer))
        ended.insert(std::move(own)).position->second.last = number;
    }
  }
  return ended;
}

bool usesArena(const Graph& graph) {
  return !graph.weights.empty() &&
         llvm::none_of(graph.nodes, [](const Node& node) { return node.kind == NodeKind::Opaque; });
}

}  // namespace fusewright
