#include "lower/stage_builder.h"

namespace fusewright {

using Kind = Operation::Kind;

StageBuilder::StageBuilder(const IterationSpace& original, IterationSpace axes)
    : original_(original), space_(std::move(axes)), ids_(original.operations.size(), -1) {
  space_.operations.clear();
}

int StageBuilder::copy(int id) {
  if (ids_[id] >= 0) return ids_[id];
  return ids_[id] = adopt(original_.operations[id]);
}

int StageBuilder::adopt(Operation operation) {
  for (const int input : inputsOf(operation)) copy(input);
  for (int& operand : operation.operands) operand = ids_[operand];
  return space_.adopt(std::move(operation), substitution_);
}

int StageBuilder::load(const Buffer& scratch, const IndexExpr& offset, const Operation& user,
                       const Predicate& mask) {
  return add({.kind = Kind::Load,
              .dtype = scratch.dtype,
              .index = offset,
              .mask = mask,
              .buffer = numberOf(scratch),
              .node = user.node});
}

void StageBuilder::store(const Buffer& scratch, const IndexExpr& offset, int value,
                         const Predicate& mask) {
  add({.kind = Kind::Store,
       .dtype = scratch.dtype,
       .operands = {value},
       .index = offset,
       .mask = mask,
       .buffer = numberOf(scratch),
       .node = space_.operations[value].node});
}

Stage StageBuilder::finish() {
  Dependencies used = 0;
  for (const Operation& operation : space_.operations) used |= operation.axes | operation.along;
  for (Axis& axis : space_.axes) {
    if ((axis.variable->dependencies & used) == 0) axis.extent = 1;
  }
  return {std::move(space_)};
}

Stage StageBuilder::finish(Schedule schedule) {
  for (int& access : schedule.staged) access = ids_[access];
  llvm::erase(schedule.staged, -1);
  if (schedule.skewed_for >= 0) schedule.skewed_for = keepAddress(schedule.skewed_for);
  return {std::move(space_), std::move(schedule)};
}

/// All stages must give each thread the same elements, and a skew depends on the address of one
/// access. So a stage that lacks that access still computes its address.
int StageBuilder::keepAddress(int access) {
  if (ids_[access] >= 0) return ids_[access];
  const Operation& original = original_.operations[access];
  return add(
      {.kind = Kind::Index, .dtype = DType::I64, .index = original.index, .node = original.node});
}

int StageBuilder::numberOf(const Buffer& scratch) {
  if (space_.buffers.back().id != scratch.id) space_.buffers.push_back(scratch);
  return static_cast<int>(space_.buffers.size()) - 1;
}

Buffer scratchFor(const IterationSpace& space, const IndexExpr& offset, DType dtype, BufferId id) {
  const Quantity elements = offset.most() + 1;
  return {.id = id,
          .name = "partials",
          .dtype = dtype,
          .elements = elements.value,
          .end = elements.spelled(space.isDynamic())};
}

}  // namespace fusewright
