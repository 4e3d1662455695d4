// The FUSEWRIGHT_DERIVED rows of elementwise.def, and the shortcuts of pow.
#include <numbers>

#include "ir/type_rules.h"
#include "llvm/ADT/STLExtras.h"
#include "ops/casts.h"
#include "ops/expansions.h"
#include "ops/operands.h"
#include "support/error.h"

namespace fusewright {
namespace {

Value signOf(const Value& x) {
  if (x.dtype() == DType::Bool) return x;
  return convert(x > 0, x.dtype()) - convert(x < 0, x.dtype());
}

/// `lerp`. It works from the nearer end, so that a weight of 1 gives `end` exactly.
Value interpolate(const Value& start, const Value& end, const Value& weight) {
  const Value near_start = abs(weight) < 0.5;
  return fma(where(near_start, weight, weight - 1), end - start, where(near_start, start, end));
}

Value logOfSummedExps(const Value& a, const Value& b) {
  const Value sum = maximum(a, b) + log1p(exp(-abs(a - b)));
  return where(isInf(a) & (a == b), a, sum);
}

/// 1 + exp(-x), the denominator of the sigmoid.
Value sigmoidDenominator(const Widened& w, const Value& x) {
  if (isNarrowFloat(w.result())) return 1 + fastExp2(x * -std::numbers::log2e);
  return 1 + exp(-x);
}

Value sigmoidOf(const Widened& w, const Value& x) {
  const Value denominator = sigmoidDenominator(w, x);
  return isNarrowFloat(w.result()) ? fastReciprocal(denominator) : 1 / denominator;
}

Value siluSlope(const Widened& w, const Value& x) {
  const Value gate = sigmoidOf(w, x);
  return gate * fma(x, 1 - gate, 1);
}

Value sixthOf(const Widened& w, const Value& x) {
  return isNarrowFloat(w.result()) ? x * (1.0 / 6) : x / 6;
}

/// With e = exp(x), tanh(log(1 + e)) is n / (n + 2) for n = e * (e + 2).
Value mishOf(const Widened& w) {
  // From this x on, the quotient is 1 even in f64. At a somewhat larger x, n would overflow f32.
  constexpr double saturation = 20;
  const Value e = w.exponential(minimum(w[0], saturation));
  const Value n = e * (e + 2);
  return w[0] * w.quotient(n, n + 2);
}

Value seluOf(const Value& x) {
  constexpr double alpha = 1.6732632423543772;
  constexpr double scale = 1.0507009873554805;
  return where(x > 0, x * scale, expm1(x) * (alpha * scale));
}

Value sincOf(const Value& x) {
  const Value angle = x * std::numbers::pi;
  return where(x == 0, 1, sin(angle) / angle);
}

Value angleOf(const Widened& w) {
  return where(isNan(w[0]), w[0], where(w[0] < 0, w.number(std::numbers::pi), 0));
}

/// The unrounded value of a derived op whose result has the dtype of its operands.
Value formula(Op op, const Widened& w) {
  const Value& x = w[0];
  switch (op) {
    case Op::Sign: return signOf(x);
    case Op::Frac: return x - trunc(x);
    case Op::ClampMin: return maximum(x, w[1]);
    case Op::ClampMax: return minimum(x, w[1]);
    case Op::Fmax: return where(isNan(w[1]) | (x >= w[1]), x, w[1]);
    case Op::Fmin: return where(isNan(w[1]) | (x <= w[1]), x, w[1]);
    case Op::Lerp: return interpolate(x, w[1], w[2]);
    case Op::Logaddexp: return logOfSummedExps(x, w[1]);
    case Op::Xlogy: return where((x == 0) & ~isNan(w[1]), 0, x * log(w[1]));
    case Op::Logit: return log(x / (1 - x));
    case Op::Sinc: return sincOf(x);
    case Op::Angle: return angleOf(w);
    case Op::Relu: return maximum(x, 0);
    case Op::Relu6: return clamp(x, 0, 6);
    case Op::Sigmoid: return sigmoidOf(w, x);
    case Op::Silu: return w.quotient(x, sigmoidDenominator(w, x));
    case Op::SiluBackward: return x * siluSlope(w, w[1]);
    case Op::LogSigmoid: return minimum(x, 0) - log1p(w.exponential(-abs(x)));
    case Op::Hardsigmoid: return sixthOf(w, clamp(x + 3, 0, 6));
    case Op::Hardswish: return sixthOf(w, x * clamp(x + 3, 0, 6));
    case Op::Mish: return mishOf(w);
    case Op::Selu: return seluOf(x);
    case Op::Softsign: return x / (1 + abs(x));
    default: FW_BUG("{} has no expansion", infoOf(op).name);
  }
}

Value infinite(const Value& x) {
  if (isComplex(x.dtype())) return isInf(real(x)) | isInf(imag(x));
  return isFloat(x.dtype()) ? abs(convert(x, computeTypeOf(x.dtype()))) == infinity : x != x;
}

Value finite(const Value& x) {
  if (isComplex(x.dtype())) return isFinite(real(x)) & isFinite(imag(x));
  return isFloat(x.dtype()) ? abs(convert(x, computeTypeOf(x.dtype()))) < infinity : x == x;
}

Value signBitOf(const Value& x) {
  return isFloat(x.dtype()) ? copysign(1, convert(x, computeTypeOf(x.dtype()))) < 0 : x < 0;
}

Value logical(Op bitwise, llvm::ArrayRef<Value> operands) {
  GraphBuilder& builder = GraphBuilder::of(operands);
  ValueList truths;
  for (const Value& operand : operands) truths.push_back(convert(builder, operand, DType::Bool));
  return apply(bitwise, truths);
}

Value fillWhere(llvm::ArrayRef<Value> operands) {
  GraphBuilder& builder = GraphBuilder::of(operands);
  checkRankZero("the value of masked_fill", operands[2]);
  return where(operands[1], convert(builder, operands[2], operands[0].dtype()), operands[0]);
}

/// The exponent, if it is a constant host scalar and not complex.
std::optional<double> constantExponent(const Value& exponent) {
  const std::optional<Scalar> number = GraphBuilder::constantOf(exponent);
  if (!number || !isHostScalar(exponent) || isComplex(exponent.dtype())) return std::nullopt;
  return std::get<double>(castScalar(*number, DType::F64));
}

Value shortcutPower(const Widened& w, double exponent) {
  const Value& x = w[0];
  if (exponent == 0) return broadcast(w.number(1), x.shape());
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (exponent == 0.5) return sqrt(x);
  if (exponent == -0.5) return rsqrt(x);
  return exponent == -1 ? 1 / x : 1 / (x * x);
}

}  // namespace

Value expandDerived(Op op, llvm::ArrayRef<Value> operands) {
  const Value& x = operands[0];
  switch (op) {
    case Op::Square: return pow(x, 2);
    case Op::Reciprocal: return 1 / x;
    case Op::Conj: return isComplex(x.dtype()) ? complex(real(x), -imag(x)) : x;
    case Op::MaskedFill: return fillWhere(operands);
    case Op::IsNan: return x != x;
    case Op::IsInf: return infinite(x);
    case Op::IsFinite: return finite(x);
    case Op::Signbit: return signBitOf(x);
    case Op::LogicalNot: return logical(Op::BitwiseNot, operands);
    case Op::LogicalAnd: return logical(Op::BitwiseAnd, operands);
    case Op::LogicalOr: return logical(Op::BitwiseOr, operands);
    case Op::LogicalXor: return logical(Op::BitwiseXor, operands);
    default: break;
  }
  const DType dtype = operandTypeFor(op, operands);
  if (isComplex(dtype)) {
    if (op == Op::Angle) return atan2(imag(x), real(x));
    throwNotForComplex(infoOf(op).name);
  }
  const Widened widened(operands, dtype);
  return widened.round(formula(op, widened));
}

std::optional<Value> expandPow(const Value& base, const Value& exponent) {
  const std::optional<double> power = constantExponent(exponent);
  if (!power) return std::nullopt;
  const DType dtype = operandTypeFor(Op::Pow, {base, exponent});
  if (*power < 0 && categoryOf(dtype) == Category::Integer)
    throwUserError("integers have no negative powers; write the exponent as {:.1f}", *power);
  if (!llvm::is_contained({0.0, 1.0, 2.0, 3.0, 0.5, -0.5, -1.0, -2.0}, *power)) return std::nullopt;
  const Widened widened(GraphBuilder::of({base, exponent}).adopt(base), dtype);
  return widened.round(shortcutPower(widened, *power));
}

}  // namespace fusewright
