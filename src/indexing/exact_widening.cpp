#include "indexing/exact_widening.h"

#include "support/dtype.h"

namespace fusewright {
namespace {

using Kind = Operation::Kind;

// A pool's window has at most 25 elements, which make a chain of maxima.
constexpr int max_visited_operations = 256;

/// Whether `narrow` holds all values of the f32 operation exactly.
bool isExactIn(const IterationSpace& space, int id, DType narrow) {
  llvm::SmallVector<int, 8> waiting{id};
  for (int visited = 0; !waiting.empty(); ++visited) {
    if (visited == max_visited_operations) return false;
    const Operation& operation = space.operations[waiting.pop_back_val()];
    if (operation.kind == Kind::Constant) {
      if (!sameBits(castScalar(operation.value, narrow), operation.value)) return false;
    } else if (operation.is(Op::Cast)) {
      if (space.operations[operation.operands[0]].dtype != narrow) return false;
    } else if (operation.kind == Kind::Select || operation.is(Op::Maximum) ||
               operation.is(Op::Minimum)) {
      llvm::append_range(waiting, operation.operands);
    } else {
      return false;
    }
  }
  return true;
}

bool roundsNothing(const IterationSpace& space, int id) {
  const Operation& operation = space.operations[id];
  if (operation.kind == Kind::Constant) return true;
  if (operation.kind == Kind::Select) {
    return llvm::all_of(operation.operands,
                        [&](int operand) { return roundsNothing(space, operand); });
  }
  return operation.is(Op::Cast) && !operation.saturates &&
         space.operations[operation.operands[0]].dtype == DType::F32 &&
         isExactIn(space, operation.operands[0], operation.dtype);
}

int inF32(const IterationSpace& space, int id, llvm::function_ref<int(Operation)> add) {
  Operation operation = space.operations[id];
  if (operation.is(Op::Cast)) return operation.operands[0];
  operation.dtype = DType::F32;
  for (int& operand : operation.operands) operand = inF32(space, operand, add);
  return add(std::move(operation));
}

}  // namespace

std::optional<int> widenWithoutRounding(const IterationSpace& space, int id,
                                        llvm::function_ref<int(Operation)> add) {
  const DType dtype = space.operations[id].dtype;
  if ((dtype != DType::F16 && dtype != DType::BF16) || !roundsNothing(space, id))
    return std::nullopt;
  return inF32(space, id, add);
}

}  // namespace fusewright
