// The 8-bit floats. Conversion rounds to nearest even, and does not saturate.
namespace fw {

/// `Overflow` is the code for what is too large: infinity if the format has one, or else NaN.
template <int MantissaBits, int Bias, u32 Overflow>
struct Float8 {
  static constexpr u32 nan = 0x7f;
  static constexpr int dropped_bits = 23 - MantissaBits;

  u8 bits;

  Float8() = default;

  FW_DEVICE explicit Float8(f32 x) {
    const u32 magnitude = bitCast<u32>(x) & 0x7fffffff;
    constexpr u32 smallest_normal = u32(128 - Bias) << 23;
    u32 code;
    if (magnitude < smallest_normal) {
      // Adding a number whose last place is the format's smallest step makes the adder round.
      constexpr u32 rounder = smallest_normal + (u32(dropped_bits) << 23);
      code = bitCast<u32>(bitCast<f32>(magnitude) + bitCast<f32>(rounder)) - rounder;
    } else {
      const u32 half_or_less = (1u << (dropped_bits - 1)) - 1 + (magnitude >> dropped_bits & 1);
      code = (magnitude - (u32(127 - Bias) << 23) + half_or_less) >> dropped_bits;
    }
    if (code > Overflow) code = magnitude > 0x7f800000 ? nan : Overflow;
    bits = u8(code | (bitCast<u32>(x) >> 24 & 0x80));
  }

  FW_DEVICE explicit operator f32() const {
    const u32 code = bits & 0x7f;
    // In an f32's fields the code is the right number, subnormal or not, with the wrong bias.
    f32 magnitude = bitCast<f32>(code << dropped_bits) * bitCast<f32>(u32(254 - Bias) << 23);
    if (code >= Overflow)
      magnitude = bitCast<f32>(code == Overflow && code != nan ? 0x7f800000u : 0x7fc00000u);
    return bitCast<f32>(bitCast<u32>(magnitude) | u32(bits & 0x80) << 24);
  }
};

using f8e4m3 = Float8<3, 7, 0x7f>;
using f8e5m2 = Float8<2, 15, 0x7c>;

}  // namespace fw
