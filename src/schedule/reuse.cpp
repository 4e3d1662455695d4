#include "schedule/reuse.h"

#include "llvm/ADT/SetVector.h"
#include "schedule/fixed_order.h"
#include "schedule/sequential_scans.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

using Kind = Operation::Kind;
/// A set of reductions, each known by the axes that it runs along.
using Directions = llvm::SmallSetVector<Dependencies, 2>;

// At the speed of DRAM, a bf16 element in and out leaves time for about 38 instructions.
constexpr int max_remade_cost = 12;

int stateBytes(const IterationSpace& space, const Operation& state) {
  if (!state.isState()) return bytesOf(state.dtype);
  const llvm::SmallVector<DType, 3> parts = space.partTypes(state);
  int widest = 0;
  for (const DType part : parts) widest = std::max(widest, bytesOf(part));
  return widest * static_cast<int>(parts.size());
}

/// The reductions that the kernel itself must finish. A later launch can finish one only if its
/// result goes to nothing but stores, which neither run along its axes nor need any other reduction
/// or scan.
Directions findAwaited(const IterationSpace& space) {
  Directions awaited;
  std::vector<Directions> needs;
  for (const Operation& operation : space.operations) {
    Directions needed;
    for (const int input : inputsOf(operation)) needed.set_union(needs[input]);
    for (const Dependencies along : needed) {
      const bool waits = needed.size() > 1 || (operation.axes & along) != 0;
      if (operation.isCollective() || (operation.kind == Kind::Store && waits))
        awaited.insert(along);
    }
    if (operation.isState()) needed.clear();
    if (operation.isCollective()) needed.insert(operation.along);
    needs.push_back(std::move(needed));
  }
  return awaited;
}

/// Whether the scans can be split among blocks. They cannot if the kernel has a reduction or a
/// sort, or if one scan needs another's result.
bool scansAreIndependent(const IterationSpace& space) {
  std::vector<bool> scanned;
  for (const Operation& operation : space.operations) {
    const bool after_scan =
        llvm::any_of(inputsOf(operation), [&](int input) { return scanned[input]; });
    if (operation.kind == Kind::Sort) return false;
    if (operation.isState() || (after_scan && operation.kind == Kind::Scan)) return false;
    scanned.push_back(after_scan || operation.kind == Kind::Scan);
  }
  return true;
}

/// Whether the operation has a value for more than half of the space's points.
bool isLarge(const IterationSpace& space, const Operation& operation) {
  return !operation.isState() && space.points(operation.axes) * 2 > space.points(space.allAxes());
}

llvm::BitVector findRemade(const IterationSpace& space) {
  /// How a value is computed from values that are kept: at what cost, and from which.
  struct Recipe {
    int cost = 0;
    llvm::SmallSetVector<int, 4> sources;
  };
  llvm::BitVector remade(space.operations.size());
  std::vector<Recipe> recipes;
  for (const auto& [id, operation] : llvm::enumerate(space.operations)) {
    Recipe& recipe = recipes.emplace_back();
    if (!isLarge(space, operation) && operation.kind != Kind::Elementwise) continue;
    recipe.cost = operation.kind == Kind::Elementwise ? infoOf(operation.op).cost : 1;
    for (const int input : inputsOf(operation)) {
      recipe.cost += isLarge(space, space.operations[input]) ? recipes[input].cost : 0;
      recipe.sources.set_union(recipes[input].sources);
    }
    int bytes = 0;
    for (const int source : recipe.sources) bytes += bytesOf(space.operations[source].dtype);
    const bool is_source =
        llvm::is_contained({Kind::Load, Kind::Random, Kind::Scan, Kind::Sort}, operation.kind);
    remade[id] = operation.kind == Kind::CheckIndex || !isLarge(space, operation) ||
                 (!is_source && recipe.cost <= max_remade_cost && bytes < bytesOf(operation.dtype));
    if (remade[id]) continue;
    recipe = {};
    recipe.sources.insert(static_cast<int>(id));
  }
  return remade;
}

}  // namespace

llvm::SmallVector<ReductionInfo, 2> describeReductions(const IterationSpace& space) {
  llvm::SmallVector<ReductionInfo, 2> reductions;
  if (llvm::none_of(space.operations, std::mem_fn(&Operation::isCollective))) return reductions;
  const Directions awaited = findAwaited(space);
  for (const Operation& operation : space.operations) {
    if (!operation.isCollective()) continue;
    if (operation.kind == Kind::Sort) {
      reductions.push_back({.along = operation.along,
                            .axes = operation.axes & ~operation.along,
                            .state_bytes = bytesOf(operation.dtype),
                            .is_sort = true});
      continue;
    }
    const bool is_sequential =
        !operation.isState() && isSequentialScan(operation.combiner, operation.dtype);
    reductions.push_back({.along = operation.along,
                          .axes = operation.axes & ~operation.along,
                          .state_bytes = stateBytes(space, operation),
                          .is_scan = !operation.isState(),
                          .is_ragged = operation.isRagged(),
                          .length_axes = operation.isRagged() ? operation.index.dependencies() : 0,
                          .surveys = operation.surveys(),
                          .trailing = operation.isState() ? !awaited.contains(operation.along)
                                                          : scansAreIndependent(space),
                          .is_sequential = is_sequential,
                          .depends_on_order = dependsOnOrder(operation.combiner, operation.dtype)});
  }
  return reductions;
}

llvm::BitVector findKept(const IterationSpace& space, const llvm::BitVector& remade) {
  llvm::BitVector kept(space.operations.size());
  const std::vector<int> rounds = space.rounds();
  // The last round that has computed each operation so far.
  std::vector<int> computed(rounds.size(), -1);
  for (int round = 0; round <= *llvm::max_element(rounds); ++round) {
    llvm::BitVector needed(rounds.size());
    for (int id = static_cast<int>(rounds.size()) - 1; id >= 0; --id) {
      const Operation& operation = space.operations[id];
      const bool is_end = operation.isState() || operation.kind == Kind::Store;
      if (is_end ? rounds[id] != round + (operation.isState() ? 1 : 0) : !needed[id]) continue;
      if (std::exchange(computed[id], round) >= 0 && !remade[id] && isLarge(space, operation)) {
        kept.set(id);
        continue;
      }
      for (const int input : inputsOf(operation)) needed.set(input);
    }
  }
  return kept;
}

Waiting findWaiting(const IterationSpace& space) {
  const llvm::BitVector remade = findRemade(space);
  return {remade, findKept(space, remade)};
}

}  // namespace fusewright
