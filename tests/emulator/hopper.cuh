// Takes the place of runtime/hopper.cuh. It comes after ptx.cuh, and before the element types.
#define FW_IN_PLACE const

extern "C" {
// From hopper.cpp.
int emulatedBox(char* shared, unsigned address, const void* layout, const int* at);
void emulatedRows(unsigned short (*rows)[16], unsigned a, bool transposes);
void emulatedProduct(float (*sums)[4], int columns, const unsigned short (*a)[16], unsigned b,
                     bool transposes, bool adds, bool is_bf16);
void emulatedFp8Product(float (*sums)[4], int columns, const unsigned short (*a)[16], unsigned b,
                        bool adds, bool a_is_e5m2, bool b_is_e5m2);
void emulatedByteProduct(int (*sums)[4], int columns, const unsigned short (*a)[16], unsigned b,
                         bool adds, bool a_is_signed);
// From runner.cpp.
int emulatedRank();
char* emulatedDynamicSharedOf(unsigned rank);
}

namespace fw {

struct bf16;
struct f16;

inline char* swizzledShared() {
  return dynamicShared();
}
inline unsigned sharedOffsetOf(const void* pointer) {
  return static_cast<const char*>(pointer) - dynamicShared();
}
/// As on the chip, each block of a cluster has its own window of addresses.
inline unsigned sharedAddressOf(const void* pointer) {
  return sharedOffsetOf(pointer) + (emulatedRank() << 24);
}
template <int Registers>
void lowerRegistersTo() {}
template <int Registers>
void raiseRegistersTo() {}

inline bool isElected() {
  return threadNumber() % 32 == 0;
}

/// Copies end at once. A phase that gets other bytes than it expects never completes.
struct MBarrier {
  unsigned char parity;
  unsigned arrivals : 12, arrived : 12;
  int missing_bytes;

  void init(unsigned count) { *this = {0, count, 0, 0}; }
  void arriveForWarp() {
    emulatedShuffle(0, 0);
    if (isElected()) arrive();
  }
  void arriveForWarpInCluster(unsigned blocks) {
    emulatedShuffle(0, 0);
    for (unsigned rank = 0; rank < blocks && isElected(); ++rank) inBlock(rank).arrive();
  }
  void arrive() {
    if (++arrived > arrivals) __builtin_trap();
    completeBytes(0);
  }
  void completeBytes(int bytes) {
    missing_bytes -= bytes;
    if (arrived < arrivals || missing_bytes != 0) return;
    parity ^= 1;
    arrived = 0;
  }
  MBarrier& inBlock(unsigned rank) {
    return *reinterpret_cast<MBarrier*>(emulatedDynamicSharedOf(rank) + sharedOffsetOf(this));
  }
  void arriveAfterCpAsync() {
    cpAsyncWaitAll();
    arrive();
  }
  void expectBytes(unsigned bytes) { missing_bytes += bytes; }
  void wait(unsigned phase) { emulatedAwaitChange(&parity, phase % 2); }
};
inline void fenceAsyncProxy() {}

struct TensorMap {
  unsigned long long layout[16];
};
inline void tmaLoad(void* to, const TensorMap& map, const int (&at)[5], bool, MBarrier& mbarrier) {
  mbarrier.completeBytes(emulatedBox(dynamicShared(), sharedOffsetOf(to), &map, at));
}
template <int Blocks>
void tmaMulticast(void* to, const TensorMap& map, const int (&at)[5], MBarrier& mbarrier) {
  for (int rank = 0; rank < Blocks; ++rank) {
    const int bytes = emulatedBox(emulatedDynamicSharedOf(rank), sharedOffsetOf(to), &map, at);
    mbarrier.inBlock(rank).completeBytes(bytes);
  }
}

template <class Registers>
void pinRegisters(Registers&) {}

/// A product reads shared memory and writes its sums only when it is awaited.
struct Product {
  float (*sums)[4];
  int columns;
  /// The thread's two rows, unless `a` describes them.
  unsigned short rows[2][16];
  unsigned a, b;
  bool has_rows, transposes_a, transposes_b, adds, is_bf16;
  bool is_fp8, a_is_e5m2, b_is_e5m2;
  /// Set in place of `sums` for a product of bytes.
  int (*integer_sums)[4];
  bool a_is_signed;
  int group;
};
static struct {
  Product products[48];
  int first, end, groups;
} running[640];

inline void wgmmaFence() {}
inline void wgmmaCommit() {
  ++running[threadNumber()].groups;
}
template <int Running>
void wgmmaWait() {
  auto& queue = running[threadNumber()];
  for (; queue.first < queue.end; ++queue.first) {
    Product& product = queue.products[queue.first % 48];
    if (product.group >= queue.groups - Running) break;
    if (!product.has_rows) emulatedRows(product.rows, product.a, product.transposes_a);
    if (product.integer_sums != nullptr) {
      emulatedByteProduct(product.integer_sums, product.columns, product.rows, product.b,
                          product.adds, product.a_is_signed);
    } else if (product.is_fp8) {
      emulatedFp8Product(product.sums, product.columns, product.rows, product.b, product.adds,
                         product.a_is_e5m2, product.b_is_e5m2);
    } else {
      emulatedProduct(product.sums, product.columns, product.rows, product.b, product.transposes_b,
                      product.adds, product.is_bf16);
    }
  }
}
inline Product& enqueue(const Product& product) {
  auto& queue = running[threadNumber()];
  if (queue.end - queue.first == 48) __builtin_trap();
  Product& queued = queue.products[queue.end++ % 48] = product;
  queued.group = queue.groups;
  return queued;
}

template <int Columns>
struct WgmmaColumns {};

template <bool TransposesA = false, bool TransposesB = false, class T, int Columns>
void wgmmaFromShared(float (*sums)[4], unsigned a, unsigned b, bool adds, T,
                     WgmmaColumns<Columns>) {
  enqueue({sums, Columns, {}, a, b, false, TransposesA, TransposesB, adds, __is_same(T, bf16)});
}
template <bool AIsE5m2, bool BIsE5m2, int Columns>
void wgmmaFp8(float (*sums)[4], unsigned a, unsigned b, bool adds, WgmmaColumns<Columns>) {
  enqueue({sums, Columns, {}, a, b, false, false, false, adds, false, true, AIsE5m2, BIsE5m2});
}
template <class T, int Columns>
void wgmmaBytes(int (*sums)[4], unsigned a, unsigned b, bool adds, T, WgmmaColumns<Columns>) {
  enqueue({.columns = Columns,
           .a = a,
           .b = b,
           .adds = adds,
           .integer_sums = sums,
           .a_is_signed = T(-1) < 0});
}
template <class T, int Columns>
void wgmmaFromRegisters(float (*sums)[4], const unsigned (&a)[4], unsigned b, T,
                        WgmmaColumns<Columns>) {
  struct Fragment {
    unsigned pairs[4];
  };
  Product& product =
      enqueue({sums, Columns, {}, 0, b, true, false, true, true, __is_same(T, bf16)});
  withAllLanes(Fragment{{a[0], a[1], a[2], a[3]}}, [&](const auto& lanes, int lane) {
    for (int row = 0; row < 2; ++row) {
      for (int k = 0; k < 16; k += 2)
        memcpy(&product.rows[row][k], &lanes[lane / 4 * 4 + k % 8 / 2].pairs[k / 8 * 2 + row], 4);
    }
  });
}

}  // namespace fw
