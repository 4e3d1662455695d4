// Merges the axes of an iteration space that every index treats as one.
#include "indexing/axis_renumbering.h"
#include "indexing/collisions.h"
#include "indexing/iteration_space.h"

namespace fusewright {
namespace {

/// Whether one step along `outer` is everywhere the same as running through all of `inner`.
bool continues(const IterationSpace& space, const Axis& inner, const Axis& outer) {
  const auto runs_along = [](const Operation& operation, const Axis& axis) {
    return (axis.variable->dependencies & operation.along) != 0;
  };
  bool same = true;
  for (const Operation& operation : space.operations) {
    if (!same || runs_along(operation, inner) != runs_along(operation, outer)) return false;
    forEachSum(operation, [&](const IndexExpr& sum) {
      const Quantity step = sum.factorOf(*inner.variable);
      const Quantity stride = sum.factorOf(*outer.variable);
      // The first test rules out an overflow in the second.
      same = same && stride.value == __int128{step.value} * inner.extent.value &&
             stride == step * inner.extent;
    });
  }
  return same;
}

/// For each axis, the outer axis that it can merge with, or -1.
llvm::SmallVector<int, 8> findContinuations(const IterationSpace& space, bool keeps_order) {
  const int count = static_cast<int>(space.axes.size());
  llvm::SmallVector<int, 8> next(count, -1);
  Dependencies ordered = 0;
  for (const Operation& operation : space.operations) {
    if (keeps_order) ordered |= operation.along;
    ordered |= collidingAxes(operation);
  }
  // Axes that no index uses continue each other both ways, so a chain must not close on itself.
  const auto leads_to = [&](int from, int to) {
    while (from >= 0 && from != to) from = next[from];
    return from == to;
  };
  for (int inner = count - 1; inner >= 0; --inner) {
    for (int outer = count - 1; outer >= 0 && next[inner] < 0; --outer) {
      if (leads_to(outer, inner) || llvm::is_contained(next, outer)) continue;
      if ((ordered & bit(inner)) != 0 && outer != inner - 1) continue;
      if (continues(space, space.axes[inner], space.axes[outer])) next[inner] = outer;
    }
  }
  return next;
}

}  // namespace

IterationSpace mergeAxes(IterationSpace space, bool keeps_order) {
  const llvm::SmallVector<int, 8> next = findContinuations(space, keeps_order);
  if (llvm::all_of(next, [](int outer) { return outer < 0; })) return space;

  // The innermost axis of each chain takes over the whole chain's range.
  IterationSpace merged{.pool = space.pool, .buffers = std::move(space.buffers)};
  Substitution substitution;
  AxisRenumbering renumbering;
  for (const auto& [inner, axis] : llvm::enumerate(space.axes)) {
    if (llvm::is_contained(next, static_cast<int>(inner))) continue;
    Quantity extent = axis.extent;
    for (int outer = next[inner]; outer >= 0; outer = next[outer]) {
      extent = extent * space.axes[outer].extent;
      substitution.set(*space.axes[outer].variable, 0);
    }
    substitution.set(*axis.variable, renumbering.add(merged, axis, extent));
  }

  for (Operation& operation : space.operations) {
    operation.along = renumbering(operation.along);
    merged.adopt(std::move(operation), substitution);
  }
  return merged;
}

}  // namespace fusewright
