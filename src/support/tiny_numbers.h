// The element types of block quantization, each in the low bits of a byte.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

namespace fusewright {

/// A float with neither infinity nor NaN.
template <int exponent_bits, int mantissa_bits>
class TinyFloat {
 public:
  TinyFloat() = default;

  /// Rounds to nearest even, and saturates. NaN gives the largest number.
  explicit TinyFloat(float value) {
    const auto is_past = [&](int code) {
      const float middle = (magnitudeOf(code) + magnitudeOf(code + 1)) / 2;
      return code % 2 == 0 ? !(std::abs(value) <= middle) : !(std::abs(value) < middle);
    };
    int code = 0;
    while (code < sign_bit - 1 && is_past(code)) ++code;
    bits_ = static_cast<uint8_t>(code + (std::signbit(value) && !std::isnan(value) ? sign_bit : 0));
  }

  explicit operator float() const {
    const float magnitude = magnitudeOf(bits_ % sign_bit);
    return (bits_ & sign_bit) != 0 ? -magnitude : magnitude;
  }

 private:
  static constexpr int sign_bit = 1 << (exponent_bits + mantissa_bits);

  static float magnitudeOf(int code) {
    constexpr int one = 1 << mantissa_bits;
    constexpr int bias = (1 << (exponent_bits - 1)) - 1;
    const int significand = code < one ? code : one + code % one;
    return std::ldexp(static_cast<float>(significand),
                      std::max(code / one, 1) - bias - mantissa_bits);
  }

  uint8_t bits_;
};

/// A whole number from `lowest` to `lowest` + 15.
template <int lowest>
class Nibble {
 public:
  Nibble() = default;

  /// Rounds to nearest even, and saturates. NaN gives 0.
  explicit Nibble(float value) {
    const float whole =
        std::isnan(value) ? 0 : std::clamp<float>(std::nearbyint(value), lowest, lowest + 15);
    bits_ = static_cast<uint8_t>(static_cast<int>(whole) & 15);
  }

  explicit operator float() const { return static_cast<float>(((bits_ - lowest) & 15) + lowest); }

 private:
  uint8_t bits_;
};

/// A power of two from 2^-127 to 2^127, or NaN.
class Float8E8M0 {
 public:
  Float8E8M0() = default;

  /// As in PyTorch: it drops the sign, and rounds up from 1.5 times a power of two.
  explicit Float8E8M0(float value) {
    const float magnitude = std::abs(value);
    if (!std::isfinite(value)) {
      bits_ = nan;
    } else if (magnitude <= 0x1p-127F) {
      bits_ = 0;
    } else {
      const int exponent = std::max(std::ilogb(magnitude), -126);
      bits_ = static_cast<uint8_t>(exponent + bias +
                                   (std::ldexp(magnitude, -exponent) >= 1.5F ? 1 : 0));
    }
  }

  explicit operator float() const {
    return bits_ == nan ? std::numeric_limits<float>::quiet_NaN() : std::ldexp(1.0F, bits_ - bias);
  }

 private:
  static constexpr int bias = 127;
  static constexpr uint8_t nan = 255;

  uint8_t bits_;
};

using Float4E2M1 = TinyFloat<2, 1>;
using Float6E2M3 = TinyFloat<2, 3>;
using Float6E3M2 = TinyFloat<3, 2>;
using Int4 = Nibble<-8>;
using UInt4 = Nibble<0>;

}  // namespace fusewright
