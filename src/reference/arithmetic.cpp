#include "reference/arithmetic.h"

#include "support/error.h"

namespace fusewright {
namespace {

int64_t wrappingNeg(int64_t a) {
  return wrappingMul(a, -1);
}

// The CPU traps on a divisor of 0, and on the smallest integer divided by -1.

int64_t truncatedQuotient(int64_t a, int64_t b) {
  if (b == 0) return 0;
  return b == -1 ? wrappingNeg(a) : a / b;
}

int64_t truncatedRemainder(int64_t a, int64_t b) {
  return b == 0 || b == -1 ? 0 : a % b;
}

/// Whether the truncated quotient that left `remainder` is above the true one.
template <class T>
bool truncationRoundedUp(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0);
}

template <class T>
T flooredRemainder(T truncated_remainder, T divisor) {
  return truncationRoundedUp(truncated_remainder, divisor) ? truncated_remainder + divisor
                                                           : truncated_remainder;
}

int64_t integerPower(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  // The powers of 1 and -1 depend only on the exponent's lowest bit, which a cast keeps.
  int64_t power = 1;
  for (auto rest = static_cast<uint64_t>(exponent); rest != 0; rest >>= 1) {
    if ((rest & 1) != 0) power = wrappingMul(power, base);
    base = wrappingMul(base, base);
  }
  return power;
}

/// Python's `a // b`. It differs from floor(a / b) where the division rounds up to an integer.
template <class T>
T flooredRealQuotient(T a, T b) {
  if (b == 0) return a / b;
  const T remainder = std::fmod(a, b);
  T quotient = (a - remainder) / b;
  if (truncationRoundedUp(remainder, b)) quotient -= 1;
  if (quotient == 0) return std::copysign(T{0}, a / b);
  // The quotient is an integer but for rounding errors, so take the nearest.
  const T below = std::floor(quotient);
  return quotient - below > T{0.5} ? below + 1 : below;
}

double applyInexact(Op op, double a, double b) {
  switch (op) {
    case Op::Pow: return std::pow(a, b);
    case Op::Rsqrt: return 1 / std::sqrt(a);
    case Op::Exp: return std::exp(a);
    case Op::Exp2: return std::exp2(a);
    case Op::Expm1: return std::expm1(a);
    case Op::Log: return std::log(a);
    case Op::Log2: return std::log2(a);
    case Op::Log10: return std::log10(a);
    case Op::Log1p: return std::log1p(a);
    case Op::Sin: return std::sin(a);
    case Op::Cos: return std::cos(a);
    case Op::Tan: return std::tan(a);
    case Op::Asin: return std::asin(a);
    case Op::Acos: return std::acos(a);
    case Op::Atan: return std::atan(a);
    case Op::Atan2: return std::atan2(a, b);
    case Op::Sinh: return std::sinh(a);
    case Op::Cosh: return std::cosh(a);
    case Op::Tanh: return std::tanh(a);
    case Op::Asinh: return std::asinh(a);
    case Op::Acosh: return std::acosh(a);
    case Op::Atanh: return std::atanh(a);
    case Op::Hypot: return std::hypot(a, b);
    case Op::Erf: return std::erf(a);
    case Op::Erfc: return std::erfc(a);
    case Op::Lgamma: return std::lgamma(a);
    case Op::FastExp2: return std::exp2(a);
    case Op::FastTanh: return std::tanh(a);
    case Op::FastReciprocal: return 1 / a;
    default: FW_BUG("{} is no primitive op on reals", infoOf(op).name);
  }
}

template <class T>
T applyIn(Op op, T a, T b, T c) {
  switch (op) {
    case Op::Neg: return -a;
    case Op::Abs: return std::fabs(a);
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return a / b;
    case Op::FloorDivide: return flooredRealQuotient(a, b);
    case Op::TruncDivide: return std::trunc(a / b);
    case Op::Remainder: return flooredRemainder(std::fmod(a, b), b);
    case Op::Fmod: return std::fmod(a, b);
    case Op::Maximum: return maximumOf(a, b);
    case Op::Minimum: return minimumOf(a, b);
    case Op::Fma: return std::fma(a, b, c);
    case Op::Copysign: return std::copysign(a, b);
    case Op::Floor: return std::floor(a);
    case Op::Ceil: return std::ceil(a);
    case Op::Round: return std::nearbyint(a);
    case Op::Trunc: return std::trunc(a);
    case Op::Sqrt: return std::sqrt(a);
    default: return static_cast<T>(applyInexact(op, a, b));
  }
}

}  // namespace

int64_t applyToIntegers(Op op, int64_t a, int64_t b, int bits) {
  const bool shifts_all_out = b < 0 || b >= bits;
  switch (op) {
    case Op::Neg: return wrappingNeg(a);
    case Op::Abs: return a < 0 ? wrappingNeg(a) : a;
    case Op::Add: return wrappingAdd(a, b);
    case Op::Sub: return wrappingAdd(a, wrappingNeg(b));
    case Op::Mul: return wrappingMul(a, b);
    case Op::FloorDivide:
      return truncatedQuotient(a, b) - (truncationRoundedUp(truncatedRemainder(a, b), b) ? 1 : 0);
    case Op::TruncDivide: return truncatedQuotient(a, b);
    case Op::Remainder: return flooredRemainder(truncatedRemainder(a, b), b);
    case Op::Fmod: return truncatedRemainder(a, b);
    case Op::Pow: return integerPower(a, b);
    case Op::Maximum: return maximumOf(a, b);
    case Op::Minimum: return minimumOf(a, b);
    case Op::BitwiseNot: return bits == 1 ? a ^ 1 : ~a;
    case Op::BitwiseAnd: return a & b;
    case Op::BitwiseOr: return a | b;
    case Op::BitwiseXor: return a ^ b;
    case Op::ShiftLeft: return shifts_all_out ? 0 : a << b;
    case Op::ShiftRight: return a >> (shifts_all_out ? 63 : b);
    default: FW_BUG("{} is no primitive op on integers", infoOf(op).name);
  }
}

float applyToReals(Op op, float a, float b, float c) {
  return applyIn(op, a, b, c);
}

double applyToReals(Op op, double a, double b, double c) {
  return applyIn(op, a, b, c);
}

}  // namespace fusewright
