// The element types of block quantization. In a register each element takes a byte. In a caller's
// tensor, the elements are packed at `width` bits each.
namespace fw {

/// A float of 4 or 6 bits, with no infinity and no NaN. Conversion rounds to nearest even, and
/// saturates.
template <int ExponentBits, int MantissaBits>
struct TinyFloat {
  static constexpr int width = 1 + ExponentBits + MantissaBits;
  static constexpr int dropped_bits = 23 - MantissaBits;
  static constexpr u32 bias = (1 << (ExponentBits - 1)) - 1;
  static constexpr u32 largest_code = (1 << (width - 1)) - 1;

  u8 bits;

  TinyFloat() = default;

  FW_DEVICE explicit TinyFloat(f32 x) {
    const f32 largest = bitCast<f32>((largest_code << dropped_bits) + ((127 - bias) << 23));
    const f32 magnitude = fminf(abs(x), largest);
    const u32 power =
        bitCast<u32>(maximum(magnitude, bitCast<f32>((128 - bias) << 23))) & 0x7f800000;
    // The addend's last place is the format's spacing at this exponent. So the addition rounds to
    // nearest even, and leaves the number of those steps in the lowest bits.
    const u32 steps = bitCast<u32>(fma(bitCast<f32>(power), f32(1 << dropped_bits), magnitude));
    const u32 code =
        (steps + (power >> dropped_bits) - ((128 - bias) << MantissaBits)) & largest_code;
    bits = code | (x == x ? bitCast<u32>(x) >> 31 << (width - 1) : 0);
  }

  FW_DEVICE explicit operator f32() const {
    // Shifted into an f32's fields, the code is off by the difference of the biases, even if it is
    // subnormal. One multiply corrects that. The signed shift leaves a copy of the sign on top.
    const i32 spread = i32(u32(bits) << (32 - width)) >> (8 - ExponentBits);
    const u32 fields = spread & (largest_code << dropped_bits | 1u << 31);
    return bitCast<f32>(fields) * bitCast<f32>((254 - bias) << 23);
  }
};

/// A 4-bit integer from `Lowest` to `Lowest` + 15. Conversion rounds to nearest even, and
/// saturates.
template <int Lowest>
struct Nibble {
  static constexpr int width = 4;
  /// Adding this to an f32 rounds it to an integer, which is left in the lowest bits of the sum.
  static constexpr f32 rounder = 0x1.8p23f;

  u8 bits;

  Nibble() = default;
  FW_DEVICE explicit Nibble(f32 x)
      : bits(x == x
                 ? bitCast<u32>(minimum(maximum(x, f32(Lowest)), f32(Lowest + 15)) + rounder) & 15
                 : 0) {}
  FW_DEVICE explicit operator f32() const {
    return bitCast<f32>(bitCast<u32>(rounder) | ((bits ^ -Lowest) & 15)) - (rounder - Lowest);
  }
};

/// A power of two with no sign: the scale of a block in the MX formats.
struct f8e8m0 {
  u8 bits;

  f8e8m0() = default;
  FW_DEVICE explicit f8e8m0(f32 x) {
    constexpr u32 half = 1 << 22;
    const u32 magnitude = bitCast<u32>(x) & 0x7fffffff;
    bits = magnitude <= half ? 0 : minimum((magnitude + half) >> 23, 255u);
  }
  FW_DEVICE explicit operator f32() const {
    return bitCast<f32>(bits == 0 ? 1u << 22 : bits == 255 ? 0x7fc00000u : u32(bits) << 23);
  }
};

using f4e2m1 = TinyFloat<2, 1>;
using f6e2m3 = TinyFloat<2, 3>;
using f6e3m2 = TinyFloat<3, 2>;
using i4 = Nibble<-8>;
using u4 = Nibble<0>;

/// A byte of a tensor of T.
template <class T>
struct Packed {
  u8 bits;
};

template <class T>
FW_DEVICE T elementAt(const Packed<T>* from, i64 at) {
  const i64 bit = at * T::width;
  u32 bits = from[bit >> 3].bits;
  if (8 % T::width != 0 && (bit & 7) + T::width > 8) bits |= from[(bit >> 3) + 1].bits << 8;
  return bitCast<T>(u8(bits >> (bit & 7) & ((1 << T::width) - 1)));
}

/// The bytes of `Width` packed elements that start at a multiple of `Width`, as the widest words
/// that such a start aligns.
template <class T, int Width>
struct PackedRun {
  static constexpr int bytes = Width * T::width / 8;
  static constexpr int word_bytes = bytes & -bytes;
  using Word = typename Choose<word_bytes == 1, u8, Packet<word_bytes>>::Type;

  Word words[bytes / word_bytes];

  template <class Byte>
  FW_DEVICE static Byte* startIn(Byte* tensor, i64 at) {
    return tensor + at / Width * bytes;
  }
};

template <int Width, class T, int N, class Index>
FW_DEVICE void load(T (&to)[N], const Packed<T>* from, Index at, bool wanted = true) {
  using Run = PackedRun<T, Width>;
  UNROLL for (int first = 0; first < N; first += Width) {
    Run run = {};
    if (wanted) run = *reinterpret_cast<const Run*>(Run::startIn(from, at + first));
    u32 words[Run::bytes / 4 + 2] = {};
    memcpy(words, &run, sizeof(run));
    UNROLL for (int i = 0; i < Width; ++i) {
      const int bit = i * T::width;
      to[first + i].bits =
          (u64(words[bit / 32 + 1]) << 32 | words[bit / 32]) >> bit % 32 & ((1 << T::width) - 1);
    }
  }
}

template <int Width, class T, int N, class Index>
FW_DEVICE void store(Packed<T>* to, Index at, const T (&from)[N]) {
  using Run = PackedRun<T, Width>;
  UNROLL for (int first = 0; first < N; first += Width) {
    u32 words[Run::bytes / 4 + 2] = {};
    UNROLL for (int i = 0; i < Width; ++i) {
      const int bit = i * T::width;
      const u64 shifted = u64(from[first + i].bits) << bit % 32;
      words[bit / 32] |= u32(shifted);
      if (bit % 32 + T::width > 32) words[bit / 32 + 1] |= u32(shifted >> 32);
    }
    Run run;
    memcpy(&run, words, sizeof(run));
    *reinterpret_cast<Run*>(Run::startIn(to, at + first)) = run;
  }
}

}  // namespace fw
