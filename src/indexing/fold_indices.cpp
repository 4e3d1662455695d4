#include "indexing/fold_indices.h"

#include <limits>

#include "indexing/value_range.h"
#include "llvm/Support/MathExtras.h"

namespace fusewright {
namespace {

/// Whether the expression leaves a typical call its 32-bit indices, and overflows in no call when
/// another such is added.
bool isModest(const IndexExpr& expr) {
  const Quantity reach = expr.magnitude();
  return reach.value <= std::numeric_limits<int32_t>::max() && reach.highest() < int64_t{1} << 56;
}

std::optional<IndexExpr> productOfIndices(const IndexExpr& x, const IndexExpr& factor) {
  const Quantity number = factor.constant();
  const bool has_one_sign = number.lowest() >= 0 || number.highest() <= 0;
  if (!factor.terms().empty() || !has_one_sign ||
      __int128{x.magnitude().highest()} * factor.magnitude().highest() >= int64_t{1} << 56)
    return std::nullopt;
  return x * number;
}

/// Whether a < b, if that is the same at all points.
std::optional<bool> decideLess(const IndexExpr& a, const IndexExpr& b) {
  const IndexExpr difference = a - b;
  if (difference.max() < 0) return true;
  return difference.min() >= 0 ? std::optional(false) : std::nullopt;
}

std::optional<bool> foldComparison(Op op, const IndexExpr& a, const IndexExpr& b) {
  switch (op) {
    case Op::Lt: return decideLess(a, b);
    case Op::Le: return decideLess(a, b + 1);
    case Op::Gt: return decideLess(b, a);
    case Op::Ge: return decideLess(b, a + 1);
    default: return std::nullopt;
  }
}

std::optional<IndexExpr> foldArithmetic(Op op, const IndexExpr& a, const IndexExpr& b) {
  const auto choose = [](std::optional<bool> takes_first, const IndexExpr& first,
                         const IndexExpr& second) {
    return takes_first ? std::optional(*takes_first ? first : second) : std::nullopt;
  };
  const bool has_divisor = b.terms().empty() && b.constant().lowest() > 0;
  switch (op) {
    case Op::Neg: return a * -1;
    case Op::Abs: return choose(decideLess(a, 0), a * -1, a);
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return b.terms().empty() ? productOfIndices(a, b) : productOfIndices(b, a);
    case Op::Maximum: return choose(decideLess(a, b), b, a);
    case Op::Minimum: return choose(decideLess(b, a), b, a);
    case Op::FloorDivide: return has_divisor ? std::optional(a / b.constant()) : std::nullopt;
    case Op::TruncDivide:
      return a.min() >= 0 ? foldArithmetic(Op::FloorDivide, a, b) : std::nullopt;
    case Op::Fmod: return a.min() >= 0 ? foldArithmetic(Op::Remainder, a, b) : std::nullopt;
    case Op::Remainder: return has_divisor ? std::optional(a % b.constant()) : std::nullopt;
    default: return std::nullopt;
  }
}

}  // namespace

std::optional<IndexExpr> asIndex(const BoundGraph& bound, const Operation& operation) {
  if (operation.dtype != DType::I64) return std::nullopt;
  std::optional<IndexExpr> value;
  if (operation.kind == Operation::Kind::Index) {
    value = operation.index;
  } else if (operation.kind == Operation::Kind::Constant) {
    const int64_t number = std::get<int64_t>(operation.value);
    if (llvm::isInt<32>(number)) value = number;
  } else if (operation.kind == Operation::Kind::HostValue) {
    if (const std::optional<Quantity> number = rangeOf(bound, operation.node).exact())
      value = *number;
  }
  return value && isModest(*value) ? value : std::nullopt;
}

std::optional<Operation> foldElementwise(const BoundGraph& bound, const IterationSpace& space,
                                         const Operation& operation) {
  const bool chooses = operation.op == Op::Where;
  llvm::SmallVector<IndexExpr, 2> operands;
  for (const int operand : llvm::drop_begin(operation.operands, chooses ? 1 : 0)) {
    std::optional<IndexExpr> known = asIndex(bound, space.operations[operand]);
    if (!known) return std::nullopt;
    operands.push_back(std::move(*known));
  }
  if (const std::optional<bool> truth = foldComparison(operation.op, operands[0], operands.back()))
    return Operation{.dtype = DType::Bool, .value = *truth, .node = operation.node};

  std::optional<IndexExpr> result = foldArithmetic(operation.op, operands[0], operands.back());
  if (const Operation& condition = space.operations[operation.operands[0]];
      chooses && condition.kind == Operation::Kind::Constant)
    result = operands[std::get<bool>(condition.value) ? 0 : 1];
  if (!result || !isModest(*result)) return std::nullopt;
  return Operation{.kind = Operation::Kind::Index,
                   .dtype = DType::I64,
                   .index = recombine(std::move(*result)),
                   .node = operation.node};
}

}  // namespace fusewright
