#include "indexing/tile_roles.h"

#include <bit>

namespace fusewright {

TileRoles::TileRoles(const IterationSpace& space) {
  for (const auto& [id, operation] : llvm::enumerate(space.operations)) {
    if (operation.kind != Operation::Kind::Contract) continue;
    const int summed_axis = std::countr_zero(operation.along);
    if (!contractions.empty()) contractions.back().column_axis = summed_axis;
    contractions.push_back({.operation = static_cast<int>(id),
                            .summed_axis = summed_axis,
                            .column_axis = static_cast<int>(space.axes.size()) - 1});
  }
  FW_INVARIANT(!contractions.empty(), "a space without a contraction has no tiles");

  const auto add_operand = [&](TileOperand operand) {
    operands.push_back(operand);
    return static_cast<int>(operands.size()) - 1;
  };
  const Dependencies outer_axes = bit(streamAxis()) - 1;
  rows = outer_axes;
  for (TileContraction& contraction : contractions) {
    const auto& inputs = space.operations[contraction.operation].operands;
    const bool is_first = &contraction == &contractions.front();
    const bool sums_stream = contraction.summed_axis == streamAxis();
    if (is_first) contraction.left = add_operand({inputs[0], contraction.summed_axis, false});
    const int first_right = contractions.front().right;
    if (!is_first && operands[first_right].operation == inputs[1]) {
      contraction.right = first_right;
    } else {
      const int columns = sums_stream ? contraction.column_axis : contraction.summed_axis;
      contraction.right = add_operand({inputs[1], columns, true});
    }
    rows &= ~space.operations[inputs[1]].axes;
  }
  batches = outer_axes & ~rows;

  const auto& last_inputs = space.operations[contractions.back().operation].operands;
  if (last_inputs.size() > 2) hidden = last_inputs[2];
  if (last_inputs.size() > 3) may_skip = last_inputs[3];
}

int beforeWidening(const IterationSpace& space, int operand, DType multiplied_in) {
  const Operation& cast = space.operations[operand];
  const bool widens =
      cast.is(Op::Cast) && space.operations[cast.operands[0]].dtype == multiplied_in;
  return widens ? cast.operands[0] : operand;
}

bool isPlainLoad(const IterationSpace& space, int operand, DType multiplied_in) {
  const Operation& source = space.operations[beforeWidening(space, operand, multiplied_in)];
  return source.kind == Operation::Kind::Load && source.dtype == multiplied_in;
}

}  // namespace fusewright
