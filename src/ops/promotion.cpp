#include "ops/promotion.h"

#include "ir/type_rules.h"
#include "llvm/ADT/STLExtras.h"
#include "ops/casts.h"
#include "ops/operands.h"
#include "sizes/extent_algebra.h"
#include "support/error.h"

namespace fusewright {
namespace {

using MaybeType = std::optional<DType>;

void include(MaybeType& group, DType dtype) {
  group = group ? promoteTypes(*group, dtype) : dtype;
}

MaybeType combineGroups(MaybeType stronger, MaybeType weaker) {
  if (!stronger || !weaker) return stronger ? stronger : weaker;
  if (categoryOf(*stronger) >= categoryOf(*weaker)) return stronger;
  // A complex number sets the category, but a stronger float still sets the precision.
  return isFloat(*stronger) ? complexOf(*stronger) : weaker;
}

DType defaultTypeFor(DType host_dtype) {
  if (host_dtype == DType::F64) return DType::F32;
  return host_dtype == DType::C128 ? DType::C64 : host_dtype;
}

/// The extent that both broadcast to, if they can. Where that depends on the sizes, it assumes the
/// larger. Broadcasting the other then adds a requirement, which each call checks.
Extent commonExtent(const Extent& a, const Extent& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (a.constant()) return a;
  if (b.constant()) return b;
  return valueForLargeSizes(b) > valueForLargeSizes(a) ? b : a;
}

Shape commonShape(llvm::ArrayRef<Value> operands) {
  Shape common;
  for (const Value& operand : operands) {
    const Shape shape = operand.shape();
    if (shape.size() > common.size())
      common.insert(common.begin(), shape.size() - common.size(), 1);
    for (const auto [result, extent] : llvm::zip(llvm::reverse(common), llvm::reverse(shape)))
      result = commonExtent(result, extent);
  }
  return common;
}

}  // namespace

bool allHostScalars(llvm::ArrayRef<Value> operands) {
  return llvm::all_of(operands, isHostScalar);
}

DType promotedType(llvm::ArrayRef<Value> operands, bool on_host) {
  MaybeType with_axes;
  MaybeType rank_zero;
  MaybeType host;
  for (const Value& operand : operands) {
    if (isHostScalar(operand)) {
      include(host, on_host ? operand.dtype() : defaultTypeFor(operand.dtype()));
    } else if (operand.rank() == 0) {
      include(rank_zero, operand.dtype());
    } else {
      include(with_axes, operand.dtype());
    }
  }
  const MaybeType result = combineGroups(with_axes, combineGroups(rank_zero, host));
  return result && !isQuantized(*result) ? *result : DType::F32;
}

Value widenOperand(GraphBuilder& builder, const Value& operand, DType result) {
  const Value rounded = isHostScalar(operand) ? operand : convert(builder, operand, result);
  return convert(builder, rounded, computeTypeOf(result));
}

void checkShapesFit(llvm::ArrayRef<Value> operands) {
  for (const auto& [number, a] : llvm::enumerate(operands)) {
    for (const Value& b : operands.drop_front(number + 1)) {
      const Shape a_shape = a.shape();
      const Shape b_shape = b.shape();
      for (const auto [a_extent, b_extent] :
           llvm::zip(llvm::reverse(a_shape), llvm::reverse(b_shape))) {
        const int64_t m = a_extent.constant().value_or(1);
        const int64_t n = b_extent.constant().value_or(1);
        if (m == n || m == 1 || n == 1) continue;
        throwUserError(
            "{} and {} do not broadcast: {} meets {}, as axes pair up from the last; add an axis "
            "with x[:, None], or keep one with keepdim=true",
            labelOf(a), labelOf(b), m, n);
      }
    }
  }
}

void broadcastTogether(ValueList& operands) {
  const Shape shape = commonShape(operands);
  for (Value& operand : operands) {
    if (operand.rank() != 0) operand = broadcast(operand, shape);
  }
}

}  // namespace fusewright
