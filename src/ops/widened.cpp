#include <numbers>

#include "ir/type_rules.h"
#include "ops/casts.h"
#include "ops/expansions.h"

namespace fusewright {

Widened::Widened(llvm::ArrayRef<Value> operands, DType result)
    : result_(isQuantized(result) ? DType::F32 : result) {
  GraphBuilder& builder = GraphBuilder::of(operands);
  const bool on_host = allHostScalars(operands);
  for (const Value& operand : operands) {
    // Left as host scalars, two f64 operands would give f32 in a `where` on a tensor.
    const bool becomes_tensor = isHostScalar(operand) && !on_host;
    operands_.push_back(becomes_tensor ? castToTensor(builder, operand, computeTypeOf(result_))
                                       : widenOperand(builder, operand, result_));
  }
}

Value Widened::number(double value) const {
  const Value& first = operands_.front();
  return GraphBuilder::of(first).addConstant(value, first.dtype(), isHostScalar(first));
}

Value Widened::round(const Value& value) const {
  return convert(value, result_);
}

Value Widened::exponential(const Value& x) const {
  return isNarrowFloat(result_) ? fastExp2(x * std::numbers::log2e) : exp(x);
}

Value Widened::quotient(const Value& a, const Value& b) const {
  return isNarrowFloat(result_) ? a * fastReciprocal(b) : a / b;
}

}  // namespace fusewright
