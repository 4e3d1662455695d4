#include "plan/arena.h"

#include "llvm/ADT/Sequence.h"

namespace fusewright {
namespace {

int64_t mostAlive(llvm::ArrayRef<Lifetime> lifetimes) {
  std::map<size_t, int64_t> changes;
  for (const Lifetime& lifetime : lifetimes) {
    changes[lifetime.first] += lifetime.bytes;
    changes[lifetime.last + 1] -= lifetime.bytes;
  }
  int64_t alive = 0;
  int64_t most = 0;
  for (const auto& [action, change] : changes) {
    alive += change;
    most = std::max(most, alive);
  }
  return most;
}

}  // namespace

/// Greedy by size: the largest buffer is placed first, and each goes into the lowest gap between
/// the placed buffers whose lifetimes overlap its own.
Arena::Arena(llvm::ArrayRef<Lifetime> lifetimes)
    : offsets(lifetimes.size()), live_bytes(mostAlive(lifetimes)) {
  auto order = llvm::to_vector(llvm::seq(lifetimes.size()));
  llvm::stable_sort(order,
                    [&](size_t a, size_t b) { return lifetimes[a].bytes > lifetimes[b].bytes; });
  std::vector<size_t> by_offset;
  for (const size_t number : order) {
    const Lifetime& lifetime = lifetimes[number];
    int64_t& offset = offsets[number];
    for (const size_t other : by_offset) {
      if (lifetimes[other].last < lifetime.first || lifetime.last < lifetimes[other].first)
        continue;
      if (offset + lifetime.bytes <= offsets[other]) break;
      const int64_t end = checkedAdd(offsets[other], lifetimes[other].bytes);
      offset = std::max(offset, ceilDiv(end, arena_alignment) * arena_alignment);
    }
    const auto is_before = [&](size_t other) { return offsets[other] <= offset; };
    by_offset.insert(llvm::partition_point(by_offset, is_before), number);
    bytes = std::max(bytes, offset + lifetime.bytes);
  }
}

std::map<BufferId, Lifetime> lifetimesIn(const LaunchPlan& launch_plan, const Sizes& units) {
  std::map<BufferId, Lifetime> alive;
  std::map<BufferId, Lifetime> ended;
  for (const auto& [number, action] : llvm::enumerate(launch_plan.actions)) {
    for (const auto& [buffer, bytes] : action.allocations)
      alive[buffer] = {bytes.evaluate(units), number};
    for (const BufferId buffer : action.releases) {
      const auto lifetime = alive.find(buffer);
      // An input is released too, though no action allocates it.
      if (lifetime == alive.end()) continue;
      lifetime->second.last = number;
      ended.insert(alive.extract(lifetime));
    }
  }
  return ended;
}

bool usesArena(const Graph& graph) {
  return !graph.weights.empty() &&
         llvm::none_of(graph.nodes, [](const Node& node) { return node.kind == NodeKind::Opaque; });
}

}  // namespace fusewright
