// f16, bf16 and fp8, converted to and from f32 by arithmetic on their bits.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

namespace fusewright {

/// A format without infinities uses its top exponent for numbers, and only all ones for NaN.
template <class Bits, int exponent_bits, int mantissa_bits, bool has_infinity>
class NarrowFloat {
 public:
  NarrowFloat() = default;

  /// Rounds to nearest even. Overflow gives infinity, or NaN in a format that has none.
  explicit NarrowFloat(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const uint32_t sign = (wide >> 31) << sign_position;
    bits_ = static_cast<Bits>(sign | narrowMagnitude(wide & ~(1U << 31)));
  }

  explicit operator float() const {
    const uint32_t sign = static_cast<uint32_t>(bits_ >> sign_position) << 31;
    return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(widenMagnitude(bits_ & all_ones)));
  }

 private:
  static constexpr int wide_mantissa_bits = 23;
  static constexpr uint32_t wide_infinity = 0xFFU << wide_mantissa_bits;

  static constexpr int sign_position = exponent_bits + mantissa_bits;
  static constexpr int dropped_bits = wide_mantissa_bits - mantissa_bits;
  /// The exponent bias of f32 minus that of this format.
  static constexpr int bias_gap = 128 - (1 << (exponent_bits - 1));
  static constexpr uint32_t all_ones = (1U << sign_position) - 1;
  static constexpr uint32_t smallest_normal = 1U << mantissa_bits;
  /// The code after the largest finite one.
  static constexpr uint32_t overflow = has_infinity ? all_ones - (smallest_normal - 1) : all_ones;

  static uint32_t shiftRightToNearestEven(uint32_t value, int count) {
    const uint32_t just_under_half = (1U << (count - 1)) - 1;
    const uint32_t kept_is_odd = (value >> count) & 1;
    return (value + just_under_half + kept_is_odd) >> count;
  }

  static uint32_t narrowMagnitude(uint32_t wide) {
    if (wide > wide_infinity) return all_ones;
    const int exponent = static_cast<int>(wide >> wide_mantissa_bits) - bias_gap;
    // With f32's own exponent range, subnormals line up as normal numbers do.
    if (exponent > 0 || bias_gap == 0) {
      // A mantissa that rounds up past its end carries into the exponent, as it should.
      const uint32_t rebiased = wide - (bias_gap << wide_mantissa_bits);
      return std::min(shiftRightToNearestEven(rebiased, dropped_bits), overflow);
    }
    const uint32_t leading_one = 1U << wide_mantissa_bits;
    const uint32_t significand = leading_one | (wide & (leading_one - 1));
    return shiftRightToNearestEven(significand, std::min(dropped_bits + 1 - exponent, 31));
  }

  static float widenMagnitude(uint32_t narrow) {
    if (has_infinity && narrow == overflow) return std::numeric_limits<float>::infinity();
    if (narrow >= overflow) return std::numeric_limits<float>::quiet_NaN();
    if (narrow >= smallest_normal || bias_gap == 0)
      return std::bit_cast<float>((narrow << dropped_bits) + (bias_gap << wide_mantissa_bits));
    return widenMagnitude(smallest_normal) * (static_cast<float>(narrow) / smallest_normal);
  }

  Bits bits_;
};

using Float16 = NarrowFloat<uint16_t, 5, 10, true>;
using BFloat16 = NarrowFloat<uint16_t, 8, 7, true>;
using Float8E4M3 = NarrowFloat<uint8_t, 4, 3, false>;
using Float8E5M2 = NarrowFloat<uint8_t, 5, 2, true>;

}  // namespace fusewright
