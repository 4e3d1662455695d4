// The 8-bit floats. Conversion rounds to nearest even, and does not saturate.
namespace fw {

/// `Overflow` is the code for what is too large: infinity if the format has one, or else NaN.
template <int MantissaBits, int Bias, u32 Overflow>
struct Float8 {
  static constexpr bool is_e5m2 = MantissaBits == 2;
  static constexpr u32 nan = 0x7f;
  static constexpr int dropped_bits = 23 - MantissaBits;

  u8 bits;

  Float8() = default;

  FW_DEVICE explicit Float8(f32 x) : bits(pair(x, 0)) {}

  FW_DEVICE static Float8 saturating(f32 x) { return bitCast<Float8>(u8(saturatedPair(x, 0))); }

#ifdef FW_HAS_FP8
  FW_DEVICE static u16 saturatedPair(f32 low, f32 high) {
    return MantissaBits == 3 ? saturateToE4m3(low, high) : saturateToE5m2(low, high);
  }

  /// The hardware only saturates. But `Overflow` is the code after the largest finite one, so
  /// adding 1 undoes that.
  FW_DEVICE static u16 pair(f32 low, f32 high) {
    const auto overflows = [](f32 x) {
      return MantissaBits == 3 ? fabsf(x) > 464 : fabsf(x) >= 61440;
    };
    u16 codes = saturatedPair(low, high);
    if (overflows(low)) codes += 1;
    if (overflows(high)) codes += 1 << 8;
    return codes;
  }

  /// An e5m2 is the upper half of an f16.
  FW_DEVICE explicit operator f32() const {
    return widenF16(MantissaBits == 3 ? widenE4m3ToF16(bits) : bits << 8);
  }
#else
  FW_DEVICE static u16 pair(f32 low, f32 high) { return codeOf(low) | codeOf(high) << 8; }
  FW_DEVICE static u16 saturatedPair(f32 low, f32 high) {
    constexpr f32 limit = MantissaBits == 3 ? 448 : 57344;
    return pair(minimum(maximum(low, -limit), limit), minimum(maximum(high, -limit), limit));
  }

  FW_DEVICE static u32 codeOf(f32 x) {
    const u32 magnitude = bitCast<u32>(x) & 0x7fffffff;
    constexpr u32 smallest_normal = u32(128 - Bias) << 23;
    u32 code;
    if (magnitude < smallest_normal) {
      // The last place of `rounder` is the format's smallest subnormal, so the addition rounds to
      // it.
      constexpr u32 rounder = smallest_normal + (u32(dropped_bits) << 23);
      code = bitCast<u32>(bitCast<f32>(magnitude) + bitCast<f32>(rounder)) - rounder;
    } else {
      const u32 half_or_less = (1u << (dropped_bits - 1)) - 1 + (magnitude >> dropped_bits & 1);
      code = (magnitude - (u32(127 - Bias) << 23) + half_or_less) >> dropped_bits;
    }
    if (code > Overflow) code = magnitude > 0x7f800000 ? nan : Overflow;
    return code | (bitCast<u32>(x) >> 24 & 0x80);
  }

  FW_DEVICE explicit operator f32() const {
    const u32 code = bits & 0x7f;
    // Shifted into an f32's fields, the code is off by the difference of the biases, even if it is
    // subnormal. One multiply corrects that.
    f32 magnitude = bitCast<f32>(code << dropped_bits) * bitCast<f32>(u32(254 - Bias) << 23);
    if (code >= Overflow)
      magnitude = bitCast<f32>(code == Overflow && code != nan ? 0x7f800000u : 0x7fc00000u);
    return bitCast<f32>(bitCast<u32>(magnitude) | u32(bits & 0x80) << 24);
  }
#endif
};

template <class T, int N>
FW_DEVICE void saturate(T (&to)[N], const f32 (&from)[N]) {
  UNROLL for (int i = 0; i < N; i += 2) {
    const u16 pair = T::saturatedPair(from[i], from[i + 1]);
    memcpy(&to[i], &pair, sizeof(pair));
  }
}

using f8e4m3 = Float8<3, 7, 0x7f>;
using f8e5m2 = Float8<2, 15, 0x7c>;

template <int N>
FW_DEVICE void widen(f32 (&to)[N], const f8e4m3 (&from)[N]) {
#ifdef FW_HAS_FP8
  u16 codes[N / 2];
  memcpy(codes, from, sizeof(codes));
  UNROLL for (int i = 0; i < N; ++i) to[i] = widenF16(widenE4m3ToF16(codes[i / 2]) >> i % 2 * 16);
#else
  UNROLL for (int i = 0; i < N; ++i) to[i] = f32(from[i]);
#endif
}

}  // namespace fw
