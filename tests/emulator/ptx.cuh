// Takes the place of runtime/ptx.cuh when the host compiler builds a kernel. Like that file, it
// includes no header, which keeps the many compiles quick.
#define FW_DEVICE inline
#define FW_KERNEL(...) static void
#define FW_OUT_OF_LINE static
#define UNROLL
#define NO_UNROLL
#define __shared__ static
#define memcpy __builtin_memcpy

#define FW_DECLARE_1(name) \
  float name##f(float);    \
  double name(double);
#define FW_DECLARE_2(name)     \
  float name##f(float, float); \
  double name(double, double);

extern "C" {
// From runner.cpp.
int emulatedThread();
int emulatedBlock();
int emulatedBlockCount();
char* emulatedDynamicShared();
void emulatedBarrier();
void emulatedAssertion(const char* message);
void emulatedClusterBarrier();
void emulatedAwaitChange(const unsigned char* byte, unsigned char from);
bool emulatedVote(bool condition);
void* emulatedAddressIn(void* shared, unsigned rank);
unsigned emulatedShuffle(unsigned word, int lane);

// clang-format off
FW_DECLARE_1(fabs) FW_DECLARE_1(rint) FW_DECLARE_1(floor) FW_DECLARE_1(ceil) FW_DECLARE_1(trunc)
FW_DECLARE_1(sqrt) FW_DECLARE_1(exp) FW_DECLARE_1(exp2) FW_DECLARE_1(expm1)
FW_DECLARE_1(log) FW_DECLARE_1(log2) FW_DECLARE_1(log10) FW_DECLARE_1(log1p)
FW_DECLARE_1(sin) FW_DECLARE_1(cos) FW_DECLARE_1(tan)
FW_DECLARE_1(asin) FW_DECLARE_1(acos) FW_DECLARE_1(atan)
FW_DECLARE_1(sinh) FW_DECLARE_1(cosh) FW_DECLARE_1(tanh)
FW_DECLARE_1(asinh) FW_DECLARE_1(acosh) FW_DECLARE_1(atanh)
FW_DECLARE_1(erf) FW_DECLARE_1(erfc) FW_DECLARE_1(lgamma)
FW_DECLARE_2(fmin) FW_DECLARE_2(fmod) FW_DECLARE_2(pow) FW_DECLARE_2(atan2) FW_DECLARE_2(hypot) FW_DECLARE_2(copysign)
float fmaf(float, float, float);
double fma(double, double, double);
// clang-format on
}
static inline float rsqrtf(float x) {
  return 1 / sqrtf(x);
}
static inline double rsqrt(double x) {
  return 1 / sqrt(x);
}

namespace fw {

inline int threadNumber() {
  return emulatedThread();
}
inline int threadOf(unsigned) {
  return emulatedThread();
}
inline int blockNumber() {
  return emulatedBlock();
}
inline void failAssertion(const char* message) {
  emulatedAssertion(message);
}
inline void trap() {
  emulatedAssertion("a trap");
}
inline void barrier() {
  emulatedBarrier();
}
template <int Threads>
bool anyOf(bool condition) {
  static bool any[2];
  static int arrived;
  static unsigned char round;
  const unsigned char own = round;
  any[own] = (arrived > 0 && any[own]) || condition;
  if (++arrived == Threads) {
    arrived = 0;
    round ^= 1;
  }
  emulatedAwaitChange(&round, own);
  return any[own];
}
template <int Threads>
void barrierOf() {
  anyOf<Threads>(false);
}
inline bool anyInWarp(bool condition) {
  return emulatedVote(condition);
}
inline int blockCount() {
  return emulatedBlockCount();
}
inline unsigned hiddenZero() {
  return 0;
}
inline unsigned asOneWord(unsigned word) {
  return word;
}
inline char* dynamicShared() {
  return emulatedDynamicShared();
}
inline void prefetch(const void*) {}
inline void joinWarp() {
  emulatedVote(true);
}
inline void awaitEarlierKernels() {}

/// Traps unless it is open before a word arrives, and gets just the bytes that its block awaits.
struct Mailbox {
  bool is_open;
  unsigned bytes, uses;

  void open() { *this = {true, 0, 0}; }
  void send(unsigned word, unsigned* slot, unsigned rank) {
    auto* theirs = static_cast<Mailbox*>(emulatedAddressIn(this, rank));
    if (!theirs->is_open) __builtin_trap();
    theirs->bytes += sizeof(word);
    *static_cast<unsigned*>(emulatedAddressIn(slot, rank)) = word;
  }
  void await(unsigned expected, unsigned use) {
    emulatedClusterBarrier();
    if (threadNumber() == 0 && (use != uses++ || bytes != expected * uses)) __builtin_trap();
  }
};
inline void joinCluster() {}
inline void awaitCluster() {
  emulatedClusterBarrier();
}

inline unsigned wordFromLane(unsigned word, int lane) {
  return emulatedShuffle(word, lane);
}
inline unsigned wordFromPartner(unsigned word, int distance) {
  return emulatedShuffle(word, threadNumber() % 32 ^ distance);
}

inline unsigned withLowByte(unsigned base, unsigned word, int place) {
  return (base & ~0xffu) | (word >> 8 * place & 0xff);
}

inline unsigned mulHigh(unsigned a, unsigned b) {
  return static_cast<unsigned long long>(a) * b >> 32;
}
inline unsigned long long mulHigh(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}

inline unsigned roundToBf16(float low, float high) {
  const auto round = [](float x) {
    const auto bits = __builtin_bit_cast(unsigned, x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
}
inline unsigned roundToF16(float low, float high) {
  const _Float16 pair[] = {static_cast<_Float16>(low), static_cast<_Float16>(high)};
  return __builtin_bit_cast(unsigned, pair);
}
inline float widenF16(unsigned short bits) {
  return __builtin_bit_cast(_Float16, bits);
}

/// A copy spoils its destination at once, and arrives only when it is awaited.
struct Copy {
  void* to;
  const void* from;
  int bytes, group;
};
static struct {
  Copy copies[256];
  int count, groups;
} started[1024];

template <class T>
void cpAsync(T* to, const T* from, long long at, bool wanted) {
  if (wanted) from += at;
  if ((reinterpret_cast<unsigned long>(to) | reinterpret_cast<unsigned long>(from)) % 16 != 0)
    __builtin_trap();
  auto& own = started[threadNumber()];
  own.copies[own.count++] = {to, from, wanted ? 16 : 0, own.groups};
  __builtin_memset(static_cast<void*>(to), 0xff, 16);
}
inline void cpAsyncCommit() {
  ++started[threadNumber()].groups;
}
template <int Running>
void cpAsyncWait() {
  auto& own = started[threadNumber()];
  int kept = 0;
  for (int number = 0; number < own.count; ++number) {
    const Copy copy = own.copies[number];
    if (copy.group >= own.groups - Running) {
      own.copies[kept++] = copy;
      continue;
    }
    __builtin_memset(copy.to, 0, 16);
    memcpy(copy.to, copy.from, copy.bytes);
  }
  own.count = kept;
}
inline void cpAsyncWaitAll() {
  cpAsyncCommit();
  cpAsyncWait<0>();
}

/// Runs `use` with what each lane of the warp passes.
template <class T, class Use>
void withAllLanes(const T& own, Use use) {
  static T lanes[32];
  // No other warp runs between two shuffles.
  lanes[threadNumber() % 32] = own;
  emulatedShuffle(0, 0);
  use(lanes, threadNumber() % 32);
  emulatedShuffle(0, 0);
}

inline int countInWarp(bool condition) {
  int count = 0;
  withAllLanes(condition, [&](const auto& lanes, int) {
    for (const bool holds : lanes) count += holds;
  });
  return count;
}

inline void ldmatrix(unsigned (&pairs)[4], const void* row, bool transposed = false) {
  if (reinterpret_cast<unsigned long>(row) % 16 != 0) __builtin_trap();
  withAllLanes(static_cast<const unsigned short*>(row), [&](const auto& rows, int lane) {
    for (int square = 0; square < 4; ++square) {
      const auto at = [&](int i, int j) -> unsigned {
        return transposed ? rows[8 * square + j][i] : rows[8 * square + i][j];
      };
      pairs[square] = at(lane / 4, lane % 4 * 2) | at(lane / 4, lane % 4 * 2 + 1) << 16;
    }
  });
}
inline void ldmatrixTransposed(unsigned (&pairs)[4], const void* row) {
  ldmatrix(pairs, row, true);
}

/// The layouts are those of "Matrix Fragments for mma.m16n8k16" and "for mma.m16n8k32" in the PTX
/// ISA. `dot` multiplies the elements of two words, and adds them to a sum.
template <class Sum, class Dot>
void multiplyFragments(Sum (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1, Dot dot) {
  struct Fragments {
    unsigned a[4], b[2];
  };
  withAllLanes(Fragments{{a[0], a[1], a[2], a[3]}, {b0, b1}}, [&](const auto& lanes, int lane) {
    for (int own = 0; own < 4; ++own) {
      const int column = lane % 4 * 2 + own % 2;
      for (int word = 0; word < 8; ++word) {
        dot(sums[own], lanes[lane / 4 * 4 + word % 4].a[word / 4 * 2 + own / 2],
            lanes[column * 4 + word % 4].b[word / 4]);
      }
    }
  });
}

inline float widenBf16(unsigned short bits) {
  return __builtin_bit_cast(float, unsigned{bits} << 16);
}
template <float (*Widen)(unsigned short)>
void addPairs(float& sum, unsigned left, unsigned right) {
  for (int shift = 0; shift < 32; shift += 16) sum += Widen(left >> shift) * Widen(right >> shift);
}
template <class Left>
void addBytes(int& sum, unsigned left, unsigned right) {
  for (int shift = 0; shift < 32; shift += 8) {
    const int term = static_cast<Left>(left >> shift) * static_cast<signed char>(right >> shift);
    __builtin_add_overflow(sum, term, &sum);
  }
}

inline void mmaSyncBf16(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  multiplyFragments(sums, a, b0, b1, addPairs<widenBf16>);
}
inline void mmaSyncF16(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  multiplyFragments(sums, a, b0, b1, addPairs<widenF16>);
}
inline void mmaSyncI8(int (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  multiplyFragments(sums, a, b0, b1, addBytes<signed char>);
}
inline void mmaSyncU8(int (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  multiplyFragments(sums, a, b0, b1, addBytes<unsigned char>);
}

/// It is exact where it is used: with a factor of 1 or -1, or with a zero to add.
template <float (*Widen)(unsigned short), unsigned (*Round)(float, float)>
unsigned fmaOfPairs(unsigned a, unsigned b, unsigned c) {
  return Round(fmaf(Widen(a), Widen(b), Widen(c)),
               fmaf(Widen(a >> 16), Widen(b >> 16), Widen(c >> 16)));
}
constexpr auto fmaOfBf16Pairs = fmaOfPairs<widenBf16, roundToBf16>;
constexpr auto fmaOfF16Pairs = fmaOfPairs<widenF16, roundToF16>;

inline float fastExp2(float x) {
  return exp2f(x);
}
inline float fastTanh(float x) {
  return tanhf(x);
}
inline float fastReciprocal(float x) {
  return 1 / x;
}
inline float maximum(float a, float b) {
  if (a == b) return __builtin_signbit(a) ? b : a;
  return a > b || a != a ? a : b;
}
inline float minimum(float a, float b) {
  return -maximum(-a, -b);
}

/// Calls a kernel with the parameters in a launch's buffer, each at its natural alignment.
template <class... Parameters>
void callKernel(void (*kernel)(Parameters...), const char* buffer) {
  unsigned long offset = 0;
  const auto next = [&]<class T>(T value) {
    offset = (offset + alignof(T) - 1) / alignof(T) * alignof(T);
    memcpy(&value, buffer + offset, sizeof(T));
    offset += sizeof(T);
    return value;
  };
  // Braces evaluate from left to right.
  struct InOrder {
    InOrder(void (*function)(Parameters...), Parameters... values) { function(values...); }
  };
  InOrder{kernel, next(Parameters{})...};
}

// Only one emulated thread runs at a time.
template <class T>
void addAtomically(T* target, T value) {
  __builtin_add_overflow(*target, value, target);
}
template <class T>
void maxAtomically(T* target, T value) {
  if (value > *target) *target = value;
}
template <class T>
void minAtomically(T* target, T value) {
  if (value < *target) *target = value;
}

}  // namespace fw
