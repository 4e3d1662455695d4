// The elementwise ops, under their names in the op table. The templates are for integers and bools.
namespace fw {

template <class T>
constexpr bool is_signed = T(-1) < T(0);
template <class T>
constexpr T lowest = is_signed<T> ? T(Unsigned<T>(1) << (8 * sizeof(T) - 1)) : T(0);
template <class T>
constexpr T highest = T(~Unsigned<T>(lowest<T>));

template <class T>
FW_DEVICE T neg(T a) {
  return T(0 - Unsigned<T>(a));
}
template <class T>
FW_DEVICE T abs(T a) {
  return a < 0 ? neg(a) : a;
}
template <class T>
FW_DEVICE T add(T a, T b) {
  return T(Unsigned<T>(a) + Unsigned<T>(b));
}
template <class T>
FW_DEVICE T sub(T a, T b) {
  return T(Unsigned<T>(a) - Unsigned<T>(b));
}
template <class T>
FW_DEVICE T mul(T a, T b) {
  return T(Unsigned<T>(a) * Unsigned<T>(b));
}
template <class T>
FW_DEVICE T maximum(T a, T b) {
  return a > b ? a : b;
}
template <class T>
FW_DEVICE T minimum(T a, T b) {
  return a < b ? a : b;
}

template <class T>
FW_DEVICE T bitwiseNot(T a) {
  return T(~a);
}
FW_DEVICE bool bitwiseNot(bool a) {
  return !a;
}
template <class T>
FW_DEVICE T bitwiseAnd(T a, T b) {
  return T(a & b);
}
template <class T>
FW_DEVICE T bitwiseOr(T a, T b) {
  return T(a | b);
}
template <class T>
FW_DEVICE T bitwiseXor(T a, T b) {
  return T(a ^ b);
}

template <class T>
FW_DEVICE T shiftLeft(T a, T count) {
  return Unsigned<T>(count) < 8 * sizeof(T) ? T(Unsigned<T>(a) << count) : T(0);
}
template <class T>
FW_DEVICE T shiftRight(T a, T count) {
  return Unsigned<T>(count) < 8 * sizeof(T) ? T(a >> count) : T(a < 0 ? -1 : 0);
}

template <class T>
FW_DEVICE T truncDivide(T a, T b) {
  if (b == 0) return 0;
  return is_signed<T> && b == T(-1) ? neg(a) : T(a / b);
}
template <class T>
FW_DEVICE T fmod(T a, T b) {
  return b == 0 ? T(0) : sub(a, mul(truncDivide(a, b), b));
}

/// Whether rounding the quotient toward zero, which leaves `rest`, rounded it up.
template <class T>
FW_DEVICE bool roundedUp(T rest, T b) {
  return rest != 0 && (rest < 0) != (b < 0);
}

template <class T>
FW_DEVICE T floorDivide(T a, T b) {
  return sub(truncDivide(a, b), T(roundedUp(fmod(a, b), b)));
}

template <class T>
FW_DEVICE T pow(T base, T exponent) {
  // Only 1 and -1 have an integer reciprocal.
  if (exponent < 0 && base != 1 && base != T(-1)) return 0;
  T result = 1;
  for (Unsigned<T> bits = exponent < 0 ? exponent & 1 : exponent; bits != 0; bits >>= 1) {
    if (bits & 1) result = mul(result, base);
    base = mul(base, base);
  }
  return result;
}

/// Saturates to i64 or i32, with 0 for NaN; narrower types wrap from i32.
template <class To, class Real>
FW_DEVICE To toInteger(Real x) {
  using Wide = typename Choose<sizeof(To) == 8, i64, i32>::Type;
  if (x != x) return 0;
  if (x >= -Real(lowest<Wide>)) return To(highest<Wide>);
  return To(x <= Real(lowest<Wide>) ? lowest<Wide> : Wide(x));
}

#define FW_LIBRARY_1(name, c_name) \
  FW_DEVICE f32 name(f32 x) {      \
    return ::c_name##f(x);         \
  }                                \
  FW_DEVICE f64 name(f64 x) {      \
    return ::c_name(x);            \
  }
#define FW_LIBRARY_2(name)           \
  FW_DEVICE f32 name(f32 a, f32 b) { \
    return ::name##f(a, b);          \
  }                                  \
  FW_DEVICE f64 name(f64 a, f64 b) { \
    return ::name(a, b);             \
  }
#define FW_SAME_NAME(name) FW_LIBRARY_1(name, name)

// clang-format off
FW_LIBRARY_1(abs, fabs) FW_LIBRARY_1(round, rint)
FW_SAME_NAME(floor) FW_SAME_NAME(ceil) FW_SAME_NAME(trunc) FW_SAME_NAME(sqrt) FW_SAME_NAME(rsqrt)
FW_SAME_NAME(exp) FW_SAME_NAME(exp2) FW_SAME_NAME(expm1)
FW_SAME_NAME(log) FW_SAME_NAME(log2) FW_SAME_NAME(log10) FW_SAME_NAME(log1p)
FW_SAME_NAME(sin) FW_SAME_NAME(cos) FW_SAME_NAME(tan)
FW_SAME_NAME(asin) FW_SAME_NAME(acos) FW_SAME_NAME(atan)
FW_SAME_NAME(sinh) FW_SAME_NAME(cosh) FW_SAME_NAME(tanh)
FW_SAME_NAME(asinh) FW_SAME_NAME(acosh) FW_SAME_NAME(atanh)
FW_SAME_NAME(erf) FW_SAME_NAME(erfc) FW_SAME_NAME(lgamma)
FW_LIBRARY_2(fmod) FW_LIBRARY_2(pow) FW_LIBRARY_2(atan2) FW_LIBRARY_2(hypot) FW_LIBRARY_2(copysign)
    // clang-format on

    FW_DEVICE f32 fma(f32 a, f32 b, f32 c) {
  return ::fmaf(a, b, c);
}
FW_DEVICE f64 fma(f64 a, f64 b, f64 c) {
  return ::fma(a, b, c);
}
FW_DEVICE f32 add(f32 a, f32 b) {
  return a + b;
}
FW_DEVICE f64 add(f64 a, f64 b) {
  return a + b;
}
FW_DEVICE f32 mul(f32 a, f32 b) {
  return a * b;
}
FW_DEVICE f64 mul(f64 a, f64 b) {
  return a * b;
}
FW_DEVICE f32 truncDivide(f32 a, f32 b) {
  return trunc(a / b);
}
FW_DEVICE f64 truncDivide(f64 a, f64 b) {
  return trunc(a / b);
}

FW_DEVICE f64 fastExp2(f64 x) {
  return exp2(x);
}
FW_DEVICE f64 fastTanh(f64 x) {
  return tanh(x);
}
FW_DEVICE f64 fastReciprocal(f64 x) {
  return 1 / x;
}

// As in f32: a NaN wins, and +0 is greater than -0.
FW_DEVICE f64 maximum(f64 a, f64 b) {
  if (a == b) return bitCast<f64>(bitCast<u64>(a) & bitCast<u64>(b));
  return a > b || a != a ? a : b;
}
FW_DEVICE f64 minimum(f64 a, f64 b) {
  return -maximum(-a, -b);
}

template <class T>
FW_DEVICE T remainder(T a, T b) {
  const T rest = fmod(a, b);
  return roundedUp(rest, b) ? add(rest, b) : rest;
}

/// floor(a / b) could be off by one, since the quotient is rounded before the floor.
template <class Real>
FW_DEVICE Real floorDivideReals(Real a, Real b) {
  if (b == 0) return a / b;
  const Real rest = fmod(a, b);
  const Real nearly_whole = (a - rest) / b - (roundedUp(rest, b) ? 1 : 0);
  if (nearly_whole == 0) return copysign(Real(0), a / b);
  const Real below = floor(nearly_whole);
  return nearly_whole - below > Real(0.5) ? below + 1 : below;
}
FW_DEVICE f32 floorDivide(f32 a, f32 b) {
  return floorDivideReals(a, b);
}
FW_DEVICE f64 floorDivide(f64 a, f64 b) {
  return floorDivideReals(a, b);
}

/// Divides a vector by one divisor. The quotients are correctly rounded, from one reciprocal and a
/// correction for each (Brisebarre, Muller and Raina, "Accelerating correctly rounded
/// floating-point division when the divisor is known in advance", 2004). That needs every step to
/// stay among the normal numbers, so extreme values fall back to plain division.
template <int N>
FW_DEVICE void divide(f32 (&to)[N], const f32 (&from)[N], f32 by) {
  constexpr f32 limit = 0x1p60f;
  const f32 reciprocal = 1 / by;
  // Orders the magnitudes as integers. Subtracting 1 wraps a zero to the top, since zeros are safe.
  const auto rank = [](f32 x) { return bitCast<u32>(x) * 2 - 1; };
  u32 least = rank(by);
  f32 greatest = by;
  UNROLL for (int i = 0; i < N; ++i) {
    const f32 estimate = from[i] * reciprocal;
    to[i] = fma(-fma(by, estimate, -from[i]), reciprocal, estimate);
    least = minimum(least, rank(from[i]));
    greatest = maximum(greatest, abs(from[i]));
  }
  if (by > 0 && least >= rank(1 / limit) && greatest <= limit) return;
  UNROLL for (int i = 0; i < N; ++i) to[i] = from[i] / by;
}

template <class T>
FW_DEVICE T real(Complex<T> z) {
  return z.re;
}
template <class T>
FW_DEVICE T imag(Complex<T> z) {
  return z.im;
}
template <class T>
FW_DEVICE Complex<T> complex(T re, T im) {
  return {re, im};
}
template <class T>
FW_DEVICE Complex<T> mul(Complex<T> a, Complex<T> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

}  // namespace fw
