// Element types, index arithmetic and memory access: what every kernel needs.
namespace fw {

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

template <class To, class From>
FW_DEVICE To bitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

/// Shuffles a value of any type between lanes, by calling `exchange` on each of its 32-bit words.
template <class T, class Exchange>
FW_DEVICE T shuffle(T value, Exchange exchange) {
  u32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
  UNROLL for (u32& word : words) word = exchange(word);
  memcpy(&value, words, sizeof(T));
  return value;
}

template <bool Condition, class A, class B>
struct Choose {
  using Type = A;
};
template <class A, class B>
struct Choose<false, A, B> {
  using Type = B;
};

/// At least as wide as T and as int, so that arithmetic on it wraps.
template <class T>
using Unsigned = typename Choose<sizeof(T) == 8, u64, u32>::Type;

struct bf16 {
  u16 bits;
  bf16() = default;
  FW_DEVICE explicit bf16(f32 x) : bits(roundToBf16(0, x) >> 16) {}
  FW_DEVICE static u32 pair(f32 low, f32 high) { return roundToBf16(low, high); }
  FW_DEVICE explicit operator f32() const { return bitCast<f32>(u32(bits) << 16); }
};

struct f16 {
  u16 bits;
  f16() = default;
  FW_DEVICE explicit f16(f32 x) : bits(roundToF16(x, 0)) {}
  FW_DEVICE static u32 pair(f32 low, f32 high) { return roundToF16(low, high); }
  FW_DEVICE explicit operator f32() const { return widenF16(bits); }
};

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T re, im;
};
using c64 = Complex<f32>;
using c128 = Complex<f64>;

// Dividends are never negative, and unsigned division takes fewer instructions.
template <class Index>
FW_DEVICE Index quotient(Index x, i64 constant) {
  return Unsigned<Index>(x) / Unsigned<Index>(constant);
}
template <class Index>
FW_DEVICE Index modulo(Index x, i64 constant) {
  return Unsigned<Index>(x) % Unsigned<Index>(constant);
}

/// A divisor that is known only at launch, with the host's constants for multiply-shift division.
template <class Index>
struct Divisor {
  Index value;
  Unsigned<Index> multiplier;
  Index shift;
};
template <class Index>
FW_DEVICE Index quotient(Index x, Divisor<Index> divisor) {
  return (mulHigh(Unsigned<Index>(x), divisor.multiplier) + x) >> divisor.shift;
}
template <class Index>
FW_DEVICE Index modulo(Index x, Divisor<Index> divisor) {
  return x - quotient(x, divisor) * divisor.value;
}

/// A thread's report of the faults that it meets. src/execute/error_flags.h describes the words
/// that `error_flag` points to.
///
/// A failed check raises its assertion only when the thread ends, so that no branch comes between
/// the thread's loads. An assertion is a function call, and ptxas serializes all of a kernel's
/// wgmma instructions if the kernel has any call. So such a kernel has `MayCall` false, and traps
/// without the message.
template <bool MayCall>
class FaultReport {
 public:
  FW_DEVICE explicit FaultReport(i32* error_flag) : flag_(error_flag) {}
  FW_DEVICE ~FaultReport() {
    if (code_ == 0 || flag_[1] == 0) return;
    if constexpr (MayCall)
      failAssertion(reinterpret_cast<const char*>(flag_) + flag_[1 + code_]);
    else
      trap();
  }

  /// The index if it is below `extent`, or else -1. That is a fault if the index was `wanted`.
  template <class Index>
  FW_DEVICE Index checkIndex(i64 index, Index extent, bool wanted, i32 code) {
    if (u64(index) < u64(extent)) return Index(index);
    if (wanted) {
      flag_[0] = code;
      code_ = code;
    }
    return -1;
  }

 private:
  i32* flag_;
  /// Zero without a fault. The host may clear `flag_[0]` while the thread runs.
  i32 code_ = 0;
};

/// The bytes that one vectorized load or store instruction moves.
template <int Bytes>
struct alignas(Bytes) Packet {
  typename Choose<Bytes == 2, u16, u32>::Type words[(Bytes + 3) / 4];
};

/// Loads N elements, Width at a time. They are zero unless `wanted`.
template <int Width, class T, int N, class Index>
FW_DEVICE void load(T (&to)[N], const T* from, Index at, bool wanted = true) {
  using Wide = Packet<Width * sizeof(T)>;
  UNROLL for (int i = 0; i < N; i += Width) {
    Wide packet = {};
    if (wanted) packet = *reinterpret_cast<const Wide*>(from + at + i);
    memcpy(&to[i], &packet, sizeof(Wide));
  }
}

template <int Width, class T, int N, class Index>
FW_DEVICE void store(T* to, Index at, const T (&from)[N]) {
  using Wide = Packet<Width * sizeof(T)>;
  UNROLL for (int i = 0; i < N; i += Width) {
    Wide packet;
    memcpy(&packet, &from[i], sizeof(Wide));
    *reinterpret_cast<Wide*>(to + at + i) = packet;
  }
}

/// Stores records that follow each other in memory, Width elements at a time.
template <int Width, class T, int Count, int Fields, class Index>
FW_DEVICE void storeRecords(T* to, Index at, const T (&records)[Count][Fields]) {
  T elements[Count * Fields];
  memcpy(elements, records, sizeof(elements));
  store<Width>(to, at, elements);
}

template <class T, int Fields, class Index>
FW_DEVICE void storeRecord(T* to, Index at, const T (&record)[Fields]) {
  UNROLL for (int i = 0; i < Fields; ++i) to[at + i] = record[i];
}

/// Rounds a vector to a narrow float.
template <class T, int N>
FW_DEVICE void narrow(T (&to)[N], const f32 (&from)[N]) {
  UNROLL for (int i = 0; i < N; i += 2) {
    const auto pair = T::pair(from[i], from[i + 1]);
    memcpy(&to[i], &pair, sizeof(pair));
  }
}

/// Widens a vector of bf16 with one instruction for each element. Converting the elements one at a
/// time would take two for the upper half of each word.
template <int N>
FW_DEVICE void widen(f32 (&to)[N], const bf16 (&from)[N]) {
  UNROLL for (int i = 0; i < N; i += 2) {
    u32 pair;
    memcpy(&pair, &from[i], sizeof(pair));
    to[i] = bitCast<f32>(pair << 16);
    to[i + 1] = bitCast<f32>(pair & 0xffff0000);
  }
}

/// Converts a vector of i8 or u8. The instruction for that is as slow as an exponential, so each
/// byte goes into the mantissa of 2^23 instead, which is then subtracted.
template <class Byte, int N>
FW_DEVICE void widenBytes(f32 (&to)[N], const Byte (&from)[N]) {
  constexpr u32 bias = Byte(-1) < 0 ? 128 : 0;
  UNROLL for (int i = 0; i < N; ++i) {
    u32 word;
    memcpy(&word, &from[i / 4 * 4], sizeof(word));
    const u32 bits = withLowByte(bitCast<u32>(0x1p23f), word ^ bias * 0x01010101, i % 4);
    to[i] = bitCast<f32>(bits) - (0x1p23f + bias);
  }
}

// These two work on a word of four bytes at a time.
template <class Byte, int N>
FW_DEVICE void maskBytes(Byte (&to)[N], const Byte (&from)[N], u8 mask, u32 shift = 0) {
  u32 words[N / 4];
  memcpy(words, from, sizeof(words));
  UNROLL for (u32& word : words) word = word >> shift & mask * 0x01010101u;
  memcpy(to, words, sizeof(words));
}
template <int N>
FW_DEVICE void shiftBytesRight(u8 (&to)[N], const u8 (&from)[N], u8 count) {
  maskBytes(to, from, count < 8 ? 0xff >> count : 0, count % 8);
}

/// An optimization barrier, which changes no value. After it the compiler must widen the vector
/// anew, and so cannot keep its earlier wide copies, which take twice the registers.
template <class T, int N>
FW_DEVICE void repack(T (&vector)[N]) {
  u32 words[sizeof(vector) / 4];
  memcpy(words, vector, sizeof(vector));
  UNROLL for (u32& word : words) word += hiddenZero();
  memcpy(vector, words, sizeof(vector));
}

template <class T>
using Address = const T*;

/// The element number `step` of a strided run, or 0 if it is not wanted or the run is null.
template <class T, class Index>
FW_DEVICE T loadLocated(const T* run, Index stride, Index step, bool wanted) {
  return wanted && run != nullptr ? run[stride * step] : T();
}

/// Stores N copies of one value.
template <int Width, int N, class To, class T, class Index>
FW_DEVICE void fill(To* to, Index at, T value) {
  T copies[N];
  UNROLL for (int i = 0; i < N; ++i) copies[i] = value;
  store<Width>(to, at, copies);
}

}  // namespace fw
