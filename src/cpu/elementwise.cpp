#include "cpu/elementwise.h"

#include <cmath>

#include "cpu/functions.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fusewright::cpu {
namespace {

namespace id = llvm::Intrinsic;

Vector component(const Vector& z, int which) {
  return z.as({Type::Kind::Real, z.type().bits / 2}).slice(which, z.lanes(), 2);
}

Vector complexOf(const Vector& real, const Vector& imaginary) {
  const int lanes = std::max(real.lanes(), imaginary.lanes());
  llvm::SmallVector<int, 32> places;
  for (int lane = 0; lane < lanes; ++lane) places.append({lane, lanes + lane});
  const Vector both = join({real.spread(lanes), imaginary.spread(lanes)});
  return both.shuffle(places).as(Type::unsignedOf(2 * real.type().bits));
}

Vector complexProduct(const Vector& a, const Vector& b) {
  return complexOf(component(a, 0) * component(b, 0) - component(a, 1) * component(b, 1),
                   component(a, 0) * component(b, 1) + component(a, 1) * component(b, 0));
}

/// Whether `x` is a constant other than NaN and -0, so that a min or max with it takes one
/// comparison.
bool isPlainBound(const Vector& x) {
  const std::optional<double> known = x.knownValue();
  return known && (*known < 0 || (*known >= 0 && !std::signbit(*known)));
}

Vector bitsOf(const Vector& x) {
  return x.as(Type::unsignedOf(x.type().bits));
}

// atMost(a, b) and atMost(b, a) differ only for a NaN, or for zeros of both signs. Combining their
// bits settles both cases, in half the time of llvm.minimum and llvm.maximum.
Vector minimum(const Vector& a, const Vector& b) {
  if (isPlainBound(b)) return atMost(a, b);
  return (bitsOf(atMost(a, b)) | bitsOf(atMost(b, a))).as(a.type());
}

Vector maximum(const Vector& a, const Vector& b) {
  if (isPlainBound(b)) return b.knownValue() == 0 ? select(a <= 0, 0, a) : atLeast(a, b);
  const Vector both = bitsOf(atLeast(a, b)) & bitsOf(atLeast(b, a));
  return select(isNan(a) | isNan(b), -1, both).as(a.type());
}

Vector truncDivide(const Vector& a, const Vector& b) {
  if (a.type().isReal()) return intrinsic(id::trunc, a / b);
  if (!a.type().isSigned()) return select(b == 0, 0, a / select(b == 0, 1, b));
  // Division can trap for the divisors 0 and -1. For both, a * b is the result that is wanted.
  const Vector traps = (b == 0) | (b == -1);
  return select(traps, a * b, a / select(traps, 1, b));
}

/// fmod is exact, so its result is a number of the type. While the quotient is far below the end of
/// the type's whole numbers, the rounded quotient is right or one too large. One fma then gives the
/// result, or the result minus the divisor, without rounding.
Vector realModulo(const Vector& a, const Vector& b) {
  const Vector dividend = magnitude(a);
  const Vector divisor = magnitude(b);
  const Vector quotient = intrinsic(id::trunc, dividend / divisor);
  const Vector rest = fma(-quotient, divisor, dividend);
  const Vector result = intrinsic(id::copysign, {select(rest < 0, rest + divisor, rest), a});
  const double max_quotient = a.type() == f32 ? 0x1p23 : 0x1p52;
  const Vector is_exact = (quotient < max_quotient) & (divisor < INFINITY);
  return a.code().choose(
      anyLane(~is_exact), Code::Odds::Rarely, [&] { return function(Op::Fmod, {a, b}); },
      [&] { return result; });
}

Vector modulo(const Vector& a, const Vector& b) {
  if (a.type().isReal()) return realModulo(a, b);
  return select(b == 0, 0, a - truncDivide(a, b) * b);
}

/// Whether rounding the quotient toward zero, which leaves `rest`, rounded it up.
Vector roundedUp(const Vector& rest, const Vector& b) {
  return (rest != 0) & ((rest < 0) != (b < 0));
}

Vector floorDivide(const Vector& a, const Vector& b) {
  const Vector rest = modulo(a, b);
  const Vector excess = roundedUp(rest, b).to(a.type());
  if (!a.type().isReal()) return truncDivide(a, b) - excess;
  // floor(a / b) could be off by one, since the quotient is rounded before the floor.
  const Vector nearly_whole = (a - rest) / b - excess;
  const Vector below = intrinsic(id::floor, nearly_whole);
  const Vector whole = select(nearly_whole - below > 0.5, below + 1, below);
  return select(b == 0, a / b,
                select(nearly_whole == 0, intrinsic(id::copysign, {0, a / b}), whole));
}

Vector floorModulo(const Vector& a, const Vector& b) {
  const Vector rest = modulo(a, b);
  return select(roundedUp(rest, b), rest + b, rest);
}

Vector integerPower(const Vector& base, const Vector& exponent) {
  Code& code = base.code();
  const int lanes = std::max(base.lanes(), exponent.lanes());
  const Slot result = code.local(base.type(), lanes);
  const Slot square = code.local(base.type(), lanes);
  const Slot bits = code.local(base.type(), lanes);
  result.set(1);
  square.set(base);
  bits.set(select(exponent < 0, exponent & 1, exponent));
  code.repeat([&] {
    result.set(select((bits.get() & 1) != 0, result.get() * square.get(), result.get()));
    square.set(square.get() * square.get());
    bits.set(bits.get() >> 1);
    return anyLane(bits.get() != 0);
  });
  // Only 1 and -1 have an integer reciprocal.
  return select((exponent < 0) & (base != 1) & (base != -1), 0, result.get());
}

/// An f32 to a small constant power that is a multiple of 1/2 takes a few multiplications. In f64
/// their roundings are negligible, and they overflow only where the result does.
Vector realPower(const Vector& base, const Vector& exponent) {
  constexpr double max_multiplied_power = 64;
  const double power = exponent.knownValue().value_or(0);
  const bool is_multiplied = base.type() == f32 && power != 0 &&
                             std::abs(power) <= max_multiplied_power && std::fmod(power, 0.5) == 0;
  if (!is_multiplied) return function(Op::Pow, {base, exponent});

  const Vector wide = base.to(f64);
  Vector product = wide.alike(1);
  Vector square = wide;
  for (auto bits = static_cast<int>(std::abs(power)); bits != 0; bits /= 2) {
    if (bits % 2 != 0) product = product * square;
    square = square * square;
  }
  if (std::trunc(power) != power) {
    // Such a power of -0 or of -inf is positive, and that of any other negative number is NaN.
    const Vector root = intrinsic(id::sqrt, select(wide == -INFINITY, -wide, wide));
    product = magnitude(product * root);
  }
  return (power < 0 ? 1 / product : product).to(f32);
}

Vector shift(Op op, const Vector& a, const Vector& count) {
  const int bits = a.type().bits;
  const Vector fits = count.as(Type::unsignedOf(bits)) < bits;
  if (op == Op::ShiftLeft) return select(fits, a << count, 0);
  return a.type().isSigned() ? a >> select(fits, count, bits - 1) : select(fits, a >> count, 0);
}

Vector unary(Op op, const Vector& a) {
  switch (op) {
    case Op::Clone: return a;
    case Op::Neg: return -a;
    case Op::Abs: return a.type().isReal() ? magnitude(a) : select(a < 0, -a, a);
    case Op::BitwiseNot: return ~a;
    case Op::Floor: return intrinsic(id::floor, a);
    case Op::Ceil: return intrinsic(id::ceil, a);
    case Op::Round: return intrinsic(id::nearbyint, a);
    case Op::Trunc: return intrinsic(id::trunc, a);
    case Op::Sqrt: return intrinsic(id::sqrt, a);
    case Op::Real: return component(a, 0);
    case Op::Imag: return component(a, 1);
    default: return function(op, a);
  }
}

Vector binary(Op op, const Vector& a, const Vector& b) {
  const bool is_real = a.type().isReal();
  switch (op) {
    case Op::Add: return a.type() == boolean ? a | b : a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return a / b;
    case Op::FloorDivide: return floorDivide(a, b);
    case Op::TruncDivide: return truncDivide(a, b);
    case Op::Remainder: return floorModulo(a, b);
    case Op::Fmod: return modulo(a, b);
    case Op::Pow: return is_real ? realPower(a, b) : integerPower(a, b);
    case Op::Maximum: return is_real ? maximum(a, b) : atLeast(a, b);
    case Op::Minimum: return is_real ? minimum(a, b) : atMost(a, b);
    case Op::Copysign: return intrinsic(id::copysign, {a, b});
    case Op::Eq: return a == b;
    case Op::Ne: return a != b;
    case Op::Lt: return a < b;
    case Op::Le: return a <= b;
    case Op::Gt: return a > b;
    case Op::Ge: return a >= b;
    case Op::BitwiseAnd: return a & b;
    case Op::BitwiseOr: return a | b;
    case Op::BitwiseXor: return a ^ b;
    case Op::ShiftLeft:
    case Op::ShiftRight: return shift(op, a, b);
    case Op::Complex: return complexOf(a, b);
    default: return function(op, {a, b});
  }
}

}  // namespace

Vector elementwise(Op op, DType dtype, llvm::ArrayRef<Vector> operands) {
  if (op == Op::Where) return select(operands[0], operands[1], operands[2]);
  if (op == Op::Fma) return fma(operands[0], operands[1], operands[2]);
  if (op == Op::Mul && categoryOf(dtype) == Category::Complex)
    return complexProduct(operands[0], operands[1]);
  return operands.size() == 1 ? unary(op, operands[0]) : binary(op, operands[0], operands[1]);
}

}  // namespace fusewright::cpu
