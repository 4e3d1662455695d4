// Arithmetic on pairs of 16-bit numbers, for src/lower/pair_arithmetic.h.
//
// Of each four lanes of a vector, the first and the third are a pair, and so are the other two. One
// mask then turns a word of four bytes into a pair.
namespace fw {

/// The first lane of the pair number `pair`. Its second is two lanes on.
FW_DEVICE constexpr int firstLaneOf(int pair) {
  return pair / 2 * 4 + pair % 2;
}

template <class T, int N>
FW_DEVICE u32 pairAt(const T (&vector)[N], int pair) {
  return bitCast<u16>(vector[firstLaneOf(pair)]) | u32(bitCast<u16>(vector[firstLaneOf(pair) + 2]))
                                                       << 16;
}
/// A number that all lanes share.
template <class T>
FW_DEVICE u32 pairAt(const T& number, int) {
  return bitCast<u16>(number) * 0x10001u;
}

template <class T, int N, class Compute>
FW_DEVICE void fillPairs(T (&to)[N], Compute compute) {
  UNROLL for (int pair = 0; pair < N / 2; ++pair) {
    const u32 bits = asOneWord(compute(pair));
    to[firstLaneOf(pair)] = bitCast<T>(u16(bits));
    to[firstLaneOf(pair) + 2] = bitCast<T>(u16(bits >> 16));
  }
}

template <int N>
FW_DEVICE void castPairs(i16 (&to)[N], const u8 (&from)[N]) {
  u32 words[N / 4];
  memcpy(words, from, sizeof(words));
  fillPairs(to, [&](int pair) { return words[pair / 2] >> pair % 2 * 8 & 0x00ff00ff; });
}

/// One instruction can mask `a` and join it with `b`, but only one of its operands may be a
/// literal. So a constant `b` is kept in a register.
template <int N, class A, class B>
FW_DEVICE void bitwiseOrPairs(i16 (&to)[N], const A& a, const B& b) {
  fillPairs(
      to, [&](int pair) { return asOneWord(pairAt(a, pair)) | (pairAt(b, pair) + hiddenZero()); });
}

// Every chip has a fused multiply-add of pairs. With these constants it rounds just one op.
template <class T>
struct PairMath;
#define FW_PAIR_MATH(T, multiplyAdd, one)    \
  template <>                                \
  struct PairMath<T> {                       \
    static constexpr u32 signs = 0x80008000; \
    FW_DEVICE static u32 add(u32 a, u32 b) { \
      return multiplyAdd(b, one, a);         \
    }                                        \
    FW_DEVICE static u32 sub(u32 a, u32 b) { \
      return multiplyAdd(b, one | signs, a); \
    }                                        \
    FW_DEVICE static u32 mul(u32 a, u32 b) { \
      return multiplyAdd(a, b, signs);       \
    }                                        \
  };
FW_PAIR_MATH(bf16, fmaOfBf16Pairs, 0x3f803f80u)
FW_PAIR_MATH(f16, fmaOfF16Pairs, 0x3c003c00u)

// Each op comes for vectors, and for the numbers that all lanes share.
#define FW_PAIR_OP(name, symbol)                                                                  \
  template <class T, int N, class A, class B>                                                     \
  FW_DEVICE void name##Pairs(T(&to)[N], const A& a, const B& b) {                                 \
    fillPairs(to, [&](int pair) { return PairMath<T>::name(pairAt(a, pair), pairAt(b, pair)); }); \
  }                                                                                               \
  FW_DEVICE bf16 operator symbol(bf16 a, bf16 b) {                                                \
    return bf16(f32(a) symbol f32(b));                                                            \
  }                                                                                               \
  FW_DEVICE f16 operator symbol(f16 a, f16 b) {                                                   \
    return f16(f32(a) symbol f32(b));                                                             \
  }
FW_PAIR_OP(add, +)
FW_PAIR_OP(sub, -)
FW_PAIR_OP(mul, *)

}  // namespace fw
