// A first scatter finds the greatest exponent among each target's terms. That sets the unit of the
// target's sum, and a second scatter adds the terms as i64 multiples of the unit. The unit is at
// most 2^-31 of the greatest term, so a term is rounded far less than an addition in f32 would
// round it.
//
// Infinities and NaNs have an exponent so great that they round all finite terms to 0. The sum of
// such a target counts the infinities instead: the positive ones in its lower bits, and the
// negative ones in its upper bits. A NaN counts as both.
#include "simplify/fixed_point_sums.h"

#include "ops/operands.h"

namespace fusewright {
namespace {

constexpr int f32_mantissa_bits = 23;
constexpr int f32_bias = 127;
constexpr int exponent_mask = 255;
constexpr int special_exponent = 511;
constexpr int f64_mantissa_bits = 52;
constexpr int f64_bias = 1023;

constexpr int sum_bits = 62;
constexpr int64_t one_negative_infinity = 2 * max_fixed_point_terms;

Value exponentsOf(const Value& x) {
  const Value field = (bitcast(x, DType::I32) >> f32_mantissa_bits) & exponent_mask;
  return where(field == exponent_mask, special_exponent, field);
}

Value powerOfTwo(const Value& exponent) {
  return bitcast(cast(exponent + f64_bias, DType::I64) << f64_mantissa_bits, DType::F64);
}

/// How many bits a term may have, so that no sum overflows. Few choices make few guards.
int bitsOfTerm(const Extent& count, SizeGuards& guards) {
  int carry_bits = 14;
  while (!guards.isAtMost(count, int64_t{1} << carry_bits)) carry_bits += 8;
  return sum_bits - carry_bits;
}

Value infinityCounts(const Value& terms) {
  return where(terms < infinity, 0, 1) + where(terms > -infinity, 0, one_negative_infinity);
}

Value sumOfInfinities(const Value& counts) {
  const Value positive = where((counts & (one_negative_infinity - 1)) != 0, infinity, 0.0);
  const Value negative = where(counts >= one_negative_infinity, infinity, 0.0);
  return positive - negative;
}

}  // namespace

Value sumsInFixedPoint(const Value& terms, const Extent& count, IndexedAccess access,
                       SizeGuards& guards) {
  const int term_bits = bitsOfTerm(count, guards);
  const auto exponent_of_unit = [&](const Value& greatest) {
    return greatest + (1 - f32_bias - term_bits);
  };
  const Value greatest = access.scatter(exponentsOf(terms), Combiner::Max);

  const Value scale = powerOfTwo(-exponent_of_unit(access.gather(greatest)));
  const Value units =
      cast(round(cast(where(abs(terms) < infinity, terms, 0), DType::F64) * scale), DType::I64);
  const Value sums = access.scatter(units + infinityCounts(terms), Combiner::Sum);

  // A target without terms has the identity of a maximum for its exponent.
  const Value unit = powerOfTwo(exponent_of_unit(maximum(greatest, 0)));
  return where(greatest == special_exponent, cast(sumOfInfinities(sums), DType::F32),
               cast(cast(sums, DType::F64) * unit, DType::F32));
}

}  // namespace fusewright
