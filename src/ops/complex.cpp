// Complex arithmetic, spelled in real ops.
#include <limits>

#include "ops/expansions.h"
#include "ops/operands.h"

namespace fusewright {
namespace {

struct Parts {
  explicit Parts(const Value& z) : re(real(z)), im(imag(z)) {}
  Value re;
  Value im;
};

Value multiply(const Parts& a, const Parts& b) {
  return complex(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}

/// Smith's method: scaling by the larger part of the divisor keeps its square from overflowing.
Value divide(const Parts& a, const Parts& b) {
  const Value real_is_larger = abs(b.re) >= abs(b.im);
  const Value larger = where(real_is_larger, b.re, b.im);
  const Value smaller = where(real_is_larger, b.im, b.re);
  const Value ratio = smaller / larger;
  const Value scale = 1 / (larger + smaller * ratio);
  const Value re = where(real_is_larger, a.re + a.im * ratio, a.re * ratio + a.im) * scale;
  const Value im = where(real_is_larger, a.im - a.re * ratio, a.im * ratio - a.re) * scale;
  const Value by_zero = real_is_larger & (larger == 0);
  return complex(where(by_zero, a.re * infinity, re), where(by_zero, a.im * infinity, im));
}

Value exponential(const Parts& z) {
  const Value magnitude = exp(z.re);
  // On the real axis, an infinite magnitude must not meet sin(0).
  return complex(magnitude * cos(z.im), where(z.im == 0, z.im, magnitude * sin(z.im)));
}

/// The principal root. Its larger part comes from a sum and the smaller from a quotient, so nothing
/// cancels.
Value squareRoot(const Parts& z) {
  const Value height = abs(z.im);
  // A large number is scaled down, so that its modulus and the sum stay finite.
  const Value root_scale = where(maximum(abs(z.re), height) > 1, 0.5, 1.0);
  const Value re = z.re * square(root_scale);
  const Value larger =
      sqrt(abs(re) * 0.5 + hypot(re, z.im * square(root_scale)) * 0.5) / root_scale;
  const Value smaller = where((larger == 0) | isInf(height), height, height / (larger * 2));
  const Value on_right = z.re >= 0;
  return complex(where(on_right, larger, smaller),
                 copysign(where(on_right, smaller, larger), z.im));
}

Value expandUnary(Op op, const Parts& z) {
  switch (op) {
    case Op::Neg: return complex(-z.re, -z.im);
    case Op::Abs: return hypot(z.re, z.im);
    case Op::Exp: return exponential(z);
    case Op::Log: return complex(log(hypot(z.re, z.im)), atan2(z.im, z.re));
    case Op::Sqrt: return squareRoot(z);
    case Op::Rsqrt: return 1 / squareRoot(z);
    default: throwNotForComplex(infoOf(op).name);
  }
}

Value expandBinary(Op op, const Parts& a, const Parts& b) {
  switch (op) {
    case Op::Add: return complex(a.re + b.re, a.im + b.im);
    case Op::Sub: return complex(a.re - b.re, a.im - b.im);
    case Op::Mul: return multiply(a, b);
    case Op::Div: return divide(a, b);
    case Op::Eq: return (a.re == b.re) & (a.im == b.im);
    case Op::Ne: return (a.re != b.re) | (a.im != b.im);
    default: throwNotForComplex(infoOf(op).name);
  }
}

}  // namespace

Value expandComplex(Op op, llvm::ArrayRef<Value> operands, DType dtype) {
  const Widened widened(operands, dtype);
  const Parts first(widened[0]);
  if (operands.size() == 1) return expandUnary(op, first);
  return expandBinary(op, first, Parts(widened[1]));
}

}  // namespace fusewright
