#include "lower/lower.h"

namespace fusewright {
namespace {

using Kind = Operation::Kind;

/// Copies operations, with what they need, from one space to another.
class Copier {
 public:
  Copier(const IterationSpace& from, IterationSpace& to)
      : from_(from), to_(to), ids_(from.operations.size(), -1) {}

  void replace(int id, int replacement) { ids_[id] = replacement; }
  int copyOf(int id) const { return ids_[id]; }

  int copy(int id) {
    if (ids_[id] >= 0) return ids_[id];
    Operation operation = from_.operations[id];
    for (const int input : inputsOf(operation)) copy(input);
    for (int& operand : operation.operands) operand = ids_[operand];
    return ids_[id] = to_.adopt(std::move(operation), substitution_);
  }

 private:
  const IterationSpace& from_;
  IterationSpace& to_;
  std::vector<int> ids_;
  Substitution substitution_;
};

/// Lays the rows out in the order in which threads hold them.
IndexExpr scratchOffset(const IterationSpace& space, const Schedule& schedule, const Atom& split) {
  IndexExpr offset(split);
  for (const AxisGroup& group : llvm::reverse(schedule.groups)) {
    if (group.reduced) continue;
    for (const int axis : llvm::reverse(group.axes))
      offset = offset * space.axes[axis].extent + IndexExpr(*space.axes[axis].variable);
  }
  return offset;
}

/// The same rows, reduced along the blocks that shared them.
IterationSpace combiningAxes(const IterationSpace& space, int64_t splits) {
  IterationSpace result{.pool = space.pool, .axes = space.axes, .buffers = space.buffers};
  bool dynamic = false;
  for (Axis& axis : result.axes) {
    dynamic |= axis.extent.dynamic;
    if ((axis.variable->dependencies & space.reduced) != 0) axis.extent = 1;
  }
  result.reduced = bit(static_cast<int>(space.axes.size()));
  result.axes.push_back(
      {{splits, dynamic}, &space.pool->variable("split", splits, result.reduced)});
  return result;
}

}  // namespace

SplitReduction splitReduction(const IterationSpace& space, const Schedule& schedule,
                              BufferId first_scratch) {
  const int64_t splits = schedule.splits();
  SplitReduction result{
      .partial = space, .partial_schedule = schedule, .combining = combiningAxes(space, splits)};
  IterationSpace& partial = result.partial;
  IterationSpace& combining = result.combining;
  partial.operations.clear();
  partial.split = &space.pool->variable("split", splits, 0);
  const IndexExpr store_at = scratchOffset(space, schedule, *partial.split);
  const IndexExpr load_at = scratchOffset(space, schedule, *combining.axes.back().variable);

  Copier first(space, partial);
  Copier second(space, combining);
  for (int id = 0; id < static_cast<int>(space.operations.size()); ++id) {
    const Operation& operation = space.operations[id];
    if (operation.kind == Kind::Store)
      ((operation.axes & space.reduced) != 0 ? first : second).copy(id);
    if (!operation.isState()) continue;

    const int state = first.copy(id);
    const NodeId node = operation.node;
    Operation merge{.kind = Kind::Merge,
                    .dtype = operation.dtype,
                    .combiner = operation.combiner,
                    .node = node};
    int part = 0;
    for (const DType dtype : space.partTypes(operation)) {
      const int buffer = static_cast<int>(partial.buffers.size());
      const BufferId buffer_id = first_scratch + static_cast<BufferId>(result.scratch.size());
      result.scratch.push_back({buffer_id, "partials", dtype, store_at.max() + 1});
      partial.buffers.push_back(result.scratch.back());
      combining.buffers.push_back(result.scratch.back());
      const int value = partial.add(
          {.kind = Kind::Part, .dtype = dtype, .operands = {state}, .part = part++, .node = node});
      partial.add({.kind = Kind::Store,
                   .dtype = dtype,
                   .operands = {value},
                   .index = store_at,
                   .buffer = buffer,
                   .node = node});
      merge.operands.push_back(combining.add(
          {.kind = Kind::Load, .dtype = dtype, .index = load_at, .buffer = buffer, .node = node}));
    }
    second.replace(id, combining.add(std::move(merge)));
  }
  for (int& access : result.partial_schedule.staged) access = first.copyOf(access);
  return result;
}

}  // namespace fusewright
