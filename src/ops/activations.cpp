// Elementwise composites that have options.
#include <cmath>
#include <numbers>

#include "ir/type_rules.h"
#include "ops/casts.h"
#include "ops/expansions.h"
#include "ops/operands.h"
#include "support/error.h"

namespace fusewright {
namespace {

/// Widens x, the first operand, and the options that follow it. The options have rank 0, and do not
/// affect the result's dtype.
Widened withOptions(std::string_view op, llvm::ArrayRef<Value> operands) {
  checkFloat(op, operands[0]);
  for (const Value& option : operands.drop_front()) {
    checkRankZero(fmt::format("an option of {}", op), option);
    if (isComplex(option.dtype()))
      throwUserError("an option of {} cannot be complex; use a real number", op);
  }
  return {operands, operands[0].dtype()};
}

// The tanh form of gelu is x / 2 * (1 + tanh(u)), with u = sqrt(2 / pi) * (x + cubic * x^3).
constexpr double cubic = 0.044715;
constexpr double twice_linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;

/// 1 + exp(-2 * u). The tanh form of gelu equals x divided by this, which unlike 1 + tanh(u) does
/// not cancel for negative x.
Value geluDenominator(const Widened& w) {
  const bool fast = isNarrowFloat(w.result());
  const double linear = -twice_linear * (fast ? std::numbers::log2e : 1);
  const Value& x = w[0];
  const Value exponent = x * fma(x * x, linear * cubic, linear);
  return 1 + (fast ? fastExp2(exponent) : exp(exponent));
}

Value geluSlopeByTanh(const Widened& w) {
  const Value& x = w[0];
  const Value denominator = geluDenominator(w);
  const Value gate = isNarrowFloat(w.result()) ? fastReciprocal(denominator) : 1 / denominator;
  const Value inner_slope = fma(x * x, 3 * cubic * twice_linear, twice_linear);
  return fma(x * fma(-gate, gate, gate), inner_slope, gate);
}

/// The probability that a standard normal exceeds |x|, by formula 7.1.26 of Abramowitz and Stegun.
/// Its error of about 1e-7 is that of 1 + erf in f32, for half the instructions.
Value fastNormalTail(const Value& x) {
  const Value t = fastReciprocal(fma(abs(x), 0.3275911 / std::numbers::sqrt2, 1));
  Value series = fma(t, 1.061405429 / 2, -1.453152027 / 2);
  for (const double coefficient : {1.421413741, -0.284496736, 0.254829592})
    series = fma(series, t, coefficient / 2);
  return series * t * fastExp2(x * x * (-std::numbers::log2e / 2));
}

Value geluByErf(const Widened& w) {
  const Value& x = w[0];
  if (isNarrowFloat(w.result())) {
    const Value tail = fastNormalTail(x);
    return x * where(x > 0, 1 - tail, tail);
  }
  const Value half = x * 0.5;
  return fma(half, erf(x * (1 / std::numbers::sqrt2)), half);
}

Value geluSlopeByErf(const Widened& w) {
  constexpr double peak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  const Value& x = w[0];
  if (!isNarrowFloat(w.result()))
    return fma(x * peak, exp(x * x * -0.5), fma(erf(x * (1 / std::numbers::sqrt2)), 0.5, 0.5));
  const Value tail = fastNormalTail(x);
  const Value bell = fastExp2(x * x * (-std::numbers::log2e / 2));
  return fma(x * peak, bell, where(x > 0, 1 - tail, tail));
}

bool isConstantOne(const Value& value) {
  const std::optional<Scalar> number = GraphBuilder::constantOf(value);
  return number && sameBits(castScalar(*number, DType::F64), 1.0);
}

}  // namespace

Value gelu(const Value& x, GeluApproximation approximate) {
  const Widened w = withOptions("gelu", x);
  const bool by_tanh = approximate == GeluApproximation::Tanh;
  return w.round(by_tanh ? w.quotient(w[0], geluDenominator(w)) : geluByErf(w));
}

Value geluBackward(const Value& grad, const Value& x, GeluApproximation approximate) {
  checkFloat("gelu_backward", x);
  checkFloat("gelu_backward", grad);
  const Widened w({x, grad}, operandTypeFor(Op::Mul, {x, grad}));
  const bool by_tanh = approximate == GeluApproximation::Tanh;
  return w.round(w[1] * (by_tanh ? geluSlopeByTanh(w) : geluSlopeByErf(w)));
}

Value clamp(const Value& x, const OptionalValue& low, const OptionalValue& high) {
  if (!low && !high) throwUserError("clamp has no bounds; give it a minimum, a maximum or both");
  if (!low) return clampMax(x, *high);
  if (!high) return clampMin(x, *low);
  const ValueList operands = {x, *low, *high};
  const DType dtype = operandTypeFor(Op::Maximum, operands);
  // clampMin and clampMax handle a bound that the dtype cannot hold, such as 256 for bytes.
  if (categoryOf(dtype) == Category::Integer)
    return convert(clampMax(clampMin(x, *low), *high), dtype);
  const Widened w(operands, dtype);
  return w.round(minimum(maximum(w[0], w[1]), w[2]));
}

Value hardtanh(const Value& x, const Value& low, const Value& high) {
  const Widened w({x, low, high}, x.dtype());
  return w.round(clamp(w[0], w[1], w[2]));
}

Value leakyRelu(const Value& x, const Value& negative_slope) {
  const Widened w = withOptions("leaky_relu", {x, negative_slope});
  return w.round(where(w[0] > 0, w[0], w[0] * w[1]));
}

Value elu(const Value& x, const Value& alpha) {
  const Widened w = withOptions("elu", {x, alpha});
  return w.round(where(w[0] > 0, w[0], expm1(w[0]) * w[1]));
}

Value softplus(const Value& x, const Value& beta, const Value& threshold) {
  const Widened w = withOptions("softplus", {x, beta, threshold});
  const bool unscaled = isConstantOne(beta);
  const Value scaled = unscaled ? w[0] : w[0] * w[1];
  const Value smooth = log1p(w.exponential(scaled));
  return w.round(where(scaled > w[2], w[0], unscaled ? smooth : w.quotient(smooth, w[1])));
}

Value nanToNum(const Value& x, const Value& nan, const OptionalValue& posinf,
               const OptionalValue& neginf) {
  if (categoryOf(x.dtype()) <= Category::Integer) return x;
  checkFloat("nan_to_num", x);
  const double largest = largestFinite(x.dtype());
  const Widened w =
      withOptions("nan_to_num", {x, nan, posinf.value_or(largest), neginf.value_or(-largest)});
  const Value bounded = where(isInf(w[0]), where(w[0] > 0, w[2], w[3]), w[0]);
  return w.round(where(isNan(w[0]), w[1], bounded));
}

}  // namespace fusewright
