#include "indexing/tile_roles.h"

#include <bit>

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/SetVector.h"

namespace fusewright {

TileRoles::TileRoles(const IterationSpace& space) {
  for (const auto& [id, operation] : llvm::enumerate(space.operations)) {
    if (operation.kind == Operation::Kind::Contract)
      contractions.push_back(
          {.operation = static_cast<int>(id), .summed_axis = std::countr_zero(operation.along)});
  }
  FW_INVARIANT(!contractions.empty(), "a space without a contraction has no tiles");
  std::ranges::sort(contractions, {}, [&](const TileContraction& contraction) {
    return space.operations[contraction.operation].node;
  });
  first_count = llvm::count_if(contractions, [&](const TileContraction& contraction) {
    return contraction.summed_axis != streamAxis();
  });

  const auto add_operand = [&](TileOperand operand) {
    operands.push_back(operand);
    return static_cast<int>(operands.size()) - 1;
  };
  const Dependencies outer_axes = bit(streamAxis()) - 1;
  rows = outer_axes;
  for (const auto& [number, contraction] : llvm::enumerate(contractions)) {
    const auto& inputs = space.operations[contraction.operation].operands;
    rows &= ~space.operations[inputs[1]].axes;
    if (number < first_count) {
      contraction.column_axis = streamAxis();
      contraction.left = add_operand({inputs[0], contraction.summed_axis, false});
      contraction.right = add_operand({inputs[1], contraction.summed_axis, true});
      continue;
    }
    contraction.column_axis = streamAxis() + 1 + static_cast<int>(number);
    const Quantity columns = space.axes[contraction.column_axis].extent;
    const auto* sharer = llvm::find_if(firsts(), [&](const TileContraction& first) {
      return operands[first.right].operation == inputs[1] &&
             (columns - space.axes[first.summed_axis].extent).highest() <= 0;
    });
    contraction.right = sharer != firsts().end()
                            ? sharer->right
                            : add_operand({inputs[1], contraction.column_axis, true});
  }
  batches = outer_axes & ~rows;

  const auto& last_inputs = space.operations[contractions.back().operation].operands;
  if (last_inputs.size() > 2) hidden = last_inputs[2];
  if (last_inputs.size() > 3) may_skip = last_inputs[3];
}

llvm::SmallVector<int, 3> storesOf(const IterationSpace& space,
                                   const TileContraction& contraction) {
  llvm::BitVector follows(space.operations.size());
  follows.set(contraction.operation);
  llvm::SmallVector<int, 3> stores;
  for (const auto& [id, operation] : llvm::enumerate(space.operations)) {
    if (llvm::none_of(inputsOf(operation), [&](int input) { return follows[input]; })) continue;
    follows.set(id);
    if (operation.kind == Operation::Kind::Store) stores.push_back(static_cast<int>(id));
  }
  return stores;
}

llvm::SmallVector<int, 3> scoreStoresOf(const IterationSpace& space, const TileRoles& roles) {
  llvm::SmallSetVector<int, 3> stores;
  for (const auto& [id, operation] : llvm::enumerate(space.operations)) {
    if (operation.kind == Operation::Kind::Store) stores.insert(static_cast<int>(id));
  }
  for (const TileContraction& last : roles.lasts()) stores.set_subtract(storesOf(space, last));
  return stores.takeVector();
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
