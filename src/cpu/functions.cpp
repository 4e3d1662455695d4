// Unless it says otherwise, each polynomial is a minimax fit on the range that its function names.
#include "cpu/functions.h"

#include <array>
#include <numbers>

namespace fusewright::cpu {
namespace {

/// Adding this to an f32 rounds it to an integer n, and leaves n + 127 in the lowest bits of the
/// sum. Shifted left by 23, those are the bits of 2^n.
constexpr double exponent_rounder = 0x1.8p23 + 127;

/// Horner's rule. The coefficients start with that of the highest power.
Vector polynomial(const Vector& x, llvm::ArrayRef<double> coefficients) {
  Vector sum = x.alike(coefficients.front());
  for (const double coefficient : coefficients.drop_front()) sum = fma(sum, x, coefficient);
  return sum;
}

/// Returns y * 2^n, where `rounded` is n + exponent_rounder. It takes two factors, so that the
/// result can be subnormal. For n = -254 both are zero, which spares exp(-inf) the slow path that
/// chips have for underflow.
Vector scale(const Vector& y, const Vector& rounded) {
  const Vector both = rounded.as(i32) - (rounded.alike(exponent_rounder).as(i32) - 254);
  const Vector half = both >> 1;
  return y * (half << 23).as(f32) * ((both - half) << 23).as(f32);
}

Vector exponential(const Vector& unbounded) {
  // Cody and Waite's reduction: ln 2 is split in two, so that n * ln2_high is exact.
  constexpr double ln2_high = 0x1.62e4p-1;
  const Vector x = atMost(atLeast(unbounded, -176), 89);
  const Vector rounded = fma(x, std::numbers::log2e, exponent_rounder);
  const Vector n = rounded - exponent_rounder;
  const Vector r = fma(n, ln2_high - std::numbers::ln2, fma(n, -ln2_high, x));
  // On [-ln 2 / 2, ln 2 / 2].
  return scale(
      polynomial(r, {0.0013820789F, 0.008369248F, 0.04166828F, 0.16666517F, 0.49999994F, 1, 1}),
      rounded);
}

/// The same in f64, with Taylor's series, which is exact to the last bit after 14 terms.
Vector wideExponential(const Vector& unbounded) {
  constexpr double ln2_high = 0x1.62e42feep-1;
  constexpr double ln2_low = 0x1.a39ef35793c76p-33;
  // The lowest bits of the rounded sum are n + 2 * 1023, which two exponents then share.
  constexpr double rounder = 0x1.8p52 + 2 * 1023;
  const Vector x = atMost(atLeast(unbounded, -1418), 710);
  const Vector rounded = fma(x, std::numbers::log2e, rounder);
  const Vector n = rounded - rounder;
  const Vector r = fma(n, -ln2_low, fma(n, -ln2_high, x));

  std::array<double, 14> coefficients{};
  double factorial = 1;
  for (size_t power = 0; power < coefficients.size(); ++power) {
    coefficients.rbegin()[power] = 1 / factorial;
    factorial *= static_cast<double>(power + 1);
  }
  const Vector both = rounded.as(u64) & 0xfff;
  const Vector half = both >> 1;
  return polynomial(r, coefficients) * (half << 52).as(f64) * ((both - half) << 52).as(f64);
}

Vector powerOfTwo(const Vector& unbounded) {
  const Vector x = atMost(atLeast(unbounded, -254), 129);
  const Vector rounded = x + exponent_rounder;
  const Vector r = x - (rounded - exponent_rounder);
  // On [-1/2, 1/2].
  return scale(polynomial(r, {0.00015326463F, 0.0013390806F, 0.009618506F, 0.0555036F, 0.24022648F,
                              0.6931472F, 1}),
               rounded);
}

/// A cheaper 2^x, which is zero below the normal numbers, and infinity above them.
Vector fastPowerOfTwo(const Vector& unbounded) {
  const Vector x = atMost(atLeast(unbounded, -127), 128);
  const Vector n = intrinsic(llvm::Intrinsic::floor, x);
  const Vector factor = ((n + exponent_rounder).as(i32) << 23).as(f32);
  // On [0, 1], for the least absolute error, since all results there have one exponent.
  return factor *
         polynomial(x - n, {0.0018853085F, 0.0089733545F, 0.055835944F, 0.2401528F, 0.6931525F, 1});
}

Vector withSignOf(const Vector& size, const Vector& x) {
  return intrinsic(llvm::Intrinsic::copysign, {size, x});
}

Vector hyperbolicTangent(const Vector& x) {
  const Vector size = magnitude(x);
  const Vector square = size * size;
  // On [0, 5/8].
  const Vector series =
      polynomial(square, {-0.005692296F, 0.020628167F, -0.053736515F, 0.13331406F, -0.3333328F});
  const Vector large = 1 - 2 / (fastPowerOfTwo(size * (2 * std::numbers::log2e)) + 1);
  return withSignOf(select(size < 0.625, fma(series * square, size, size), large), x);
}

Vector errorFunction(const Vector& x) {
  const Vector size = atMost(magnitude(x), 4);
  // erf(x) / x - 1, on [0, 1].
  const Vector series =
      polynomial(size * size, {7.806903e-05F, -0.0007997853F, 0.005187162F, -0.026853347F,
                               0.11283579F, -0.37612626F, 0.12837917F});
  // log2(erfc(x)), on [1, 4].
  const Vector exponent =
      polynomial(size, {0.00023615574F, -0.0039413394F, 0.03029869F, -0.14630614F, -0.9233809F,
                        -1.624448F, -0.00087522867F});
  return withSignOf(select(size < 1, fma(series, size, size), 1 - fastPowerOfTwo(exponent)), x);
}

/// sin(r), negated if k is odd, where x is r + k pi for a sine and r + (k - 1/2) pi for a cosine.
/// In f64 two parts of pi reduce any usual x. SLEEF takes ten times as long from about 125 on.
Vector sineOrCosine(Op op, const Vector& x) {
  constexpr double max_reduced = 0x1p20;
  constexpr double pi_high = 0x1.921fb544p+1;
  constexpr double pi_low = 0x1.0b4611a626331p-33;
  // Adding this to an f64 rounds it to an integer, and leaves that in the lowest bits of the sum.
  constexpr double rounder = 0x1.8p52;
  const Vector wide = x.to(f64);
  const double phase = op == Op::Cos ? 0.5 : 0;
  const Vector rounded = fma(wide, std::numbers::inv_pi, phase) + rounder;
  const Vector turns = (rounded - rounder) - phase;
  const Vector r = fma(turns, -pi_low, fma(turns, -pi_high, wide));
  // sin(r) / r, on [-pi / 2, pi / 2].
  const Vector ratio = polynomial(r * r, {-2.3885863479e-08, 2.752518891e-06, -0.00019840863775,
                                          0.0083333310673, -0.16666666625, 1});
  const Vector result = ((r * ratio).as(i64) ^ (rounded.as(i64) << 63)).as(f64).to(f32);

  const Vector is_large = magnitude(x) > max_reduced;
  return x.code().choose(
      anyLane(is_large), Code::Odds::Rarely,
      [&] { return select(is_large, libraryFunction(op, x), result); }, [&] { return result; });
}

}  // namespace

Vector softmaxExponential(const Vector& x) {
  // At this bound n is -127, for which the factor is zero.
  const Vector bounded = atLeast(x, -127 * std::numbers::ln2);
  const Vector rounded = fma(bounded, std::numbers::log2e, exponent_rounder);
  const Vector r = fma(bounded, std::numbers::log2e, exponent_rounder - rounded);
  const Vector factor = (rounded.as(i32) << 23).as(f32);
  // 2^r, on [-1/2, 1/2].
  return factor *
         polynomial(r, {0.0013264591F, 0.009671619F, 0.05550735F, 0.24022241F, 0.693147F, 1});
}

Vector function(Op op, llvm::ArrayRef<Vector> operands) {
  const Vector& x = operands[0];
  const bool is_single = x.type() == f32;
  switch (op) {
    case Op::Rsqrt: return 1 / intrinsic(llvm::Intrinsic::sqrt, x);
    case Op::FastReciprocal: return 1 / x;
    case Op::FastExp2: return is_single ? fastPowerOfTwo(x) : libraryFunction(Op::Exp2, x);
    case Op::FastTanh: return function(Op::Tanh, x);
    case Op::Exp:
      if (is_single) return exponential(x);
      return x.code().target().has_fma ? wideExponential(x) : libraryFunction(op, x);
    case Op::Exp2: return is_single ? powerOfTwo(x) : libraryFunction(op, x);
    case Op::Tanh: return is_single ? hyperbolicTangent(x) : libraryFunction(op, x);
    case Op::Erf: return is_single ? errorFunction(x) : libraryFunction(op, x);
    case Op::Sin:
    case Op::Cos: return is_single ? sineOrCosine(op, x) : libraryFunction(op, x);
    default: return libraryFunction(op, operands);
  }
}

}  // namespace fusewright::cpu
