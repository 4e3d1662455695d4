// Everything that only a GPU can do. The emulator replaces this file and hopper.cuh.
// It includes no CUDA header, since those take longer to compile than most kernels.
#define FW_DEVICE __device__ __forceinline__
#define FW_KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
#define FW_OUT_OF_LINE static __device__ __noinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

namespace fw {

FW_DEVICE int threadNumber() {
  return threadIdx.x;
}
/// Knowing the range lets the compiler drop the masks that only a loop's last step needs.
FW_DEVICE int threadOf(unsigned threads) {
  __builtin_assume(threadIdx.x < threads);
  return threadIdx.x;
}
FW_DEVICE int blockNumber() {
  return blockIdx.x;
}
FW_DEVICE int blockCount() {
  return gridDim.x;
}
FW_DEVICE void barrier() {
  __syncthreads();
}
/// Whether `condition` holds in any of the block's first Threads threads. It is a barrier for them.
template <int Threads>
FW_DEVICE bool anyOf(bool condition) {
  unsigned any;
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %1, 0; barrier.red.or.pred p, 1, %2, p; "
      "selp.b32 %0, 1, 0, p; }"
      : "=r"(any)
      : "r"(unsigned(condition)), "n"(Threads)
      : "memory");
  return any != 0;
}
/// A barrier for the block's first Threads threads.
template <int Threads>
FW_DEVICE void barrierOf() {
  asm volatile("barrier.sync 1, %0;" : : "n"(Threads) : "memory");
}
/// Reconverges a warp after a divergent branch. Without it, ptxas may assume that it still
/// diverges.
FW_DEVICE void joinWarp() {
  __syncwarp();
}
FW_DEVICE bool anyInWarp(bool condition) {
  return __any_sync(~0u, condition);
}
/// The number of the warp's lanes in which `condition` holds.
FW_DEVICE int countInWarp(bool condition) {
  return __popc(__ballot_sync(~0u, condition));
}
/// A zero that no compiler can see through.
FW_DEVICE unsigned hiddenZero() {
  return blockIdx.y;
}
/// The same word. It keeps LLVM from computing its halves apart, and costs no instruction.
FW_DEVICE unsigned asOneWord(unsigned word) {
  asm("" : "+r"(word));
  return word;
}
FW_DEVICE char* dynamicShared() {
  extern __shared__ __align__(16) char bytes[];
  return bytes;
}
FW_DEVICE void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}
/// Prints the message, and ends the kernel with CUDA_ERROR_ASSERT.
FW_DEVICE void failAssertion(const char* message) {
  __assertfail(message, "fusewright", 0, "kernel", 1);
  __builtin_unreachable();
}
/// Ends the kernel with an error that has no message. The host first gets to see earlier stores.
FW_DEVICE void trap() {
  __threadfence_system();
  __trap();
}

/// With programmatic dependent launch, a kernel starts before the one ahead of it has ended. This
/// waits for that end, and must come before the first access to global memory.
FW_DEVICE void awaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

#if __CUDA_ARCH__ >= 900
/// An mbarrier that counts the bytes which a block gets from its cluster. Unlike the cluster's
/// barrier, it does not wait for the sender's earlier stores to reach memory.
struct Mailbox {
  unsigned long long state;

  /// One thread opens it, before `joinCluster`.
  FW_DEVICE void open() {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" : : "r"(addressOf(this)) : "memory");
  }
  /// Writes to `slot` in the block `rank`, and tells that block's copy of this mailbox.
  FW_DEVICE void send(unsigned word, unsigned* slot, unsigned rank) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];"
                 :
                 : "r"(addressOf(slot, rank)), "r"(word), "r"(addressOf(this, rank))
                 : "memory");
  }
  /// All threads call it. `use` counts their earlier calls.
  FW_DEVICE void await(unsigned bytes, unsigned use) {
    if (threadIdx.x == 0)
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                   :
                   : "r"(addressOf(this)), "r"(bytes)
                   : "memory");
    for (unsigned done = 0; done == 0;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, "
          "0, p; }"
          : "=r"(done)
          : "r"(addressOf(this)), "r"(use % 2)
          : "memory");
    }
  }

 private:
  FW_DEVICE static unsigned addressOf(const void* local) { return __cvta_generic_to_shared(local); }
  FW_DEVICE static unsigned addressOf(const void* local, unsigned rank) {
    unsigned address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(addressOf(local)), "r"(rank));
    return address;
  }
};
FW_DEVICE void joinCluster() {
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed;" ::: "memory");
}
/// Waits until every block of the cluster has called `joinCluster`.
FW_DEVICE void awaitCluster() {
  asm volatile("barrier.cluster.wait;" ::: "memory");
}
#endif

/// The word that the given lane of this warp passes. The whole warp must call it.
FW_DEVICE unsigned wordFromLane(unsigned word, int lane) {
  return __shfl_sync(~0u, word, lane);
}
FW_DEVICE unsigned wordFromPartner(unsigned word, int distance) {
  return __shfl_xor_sync(~0u, word, distance);
}

// These combine an int or a long long into global memory.
FW_DEVICE void addAtomically(int* target, int value) {
  atomicAdd(target, value);
}
FW_DEVICE void addAtomically(long long* target, long long value) {
  atomicAdd(reinterpret_cast<unsigned long long*>(target), value);
}
template <class T>
FW_DEVICE void maxAtomically(T* target, T value) {
  atomicMax(target, value);
}
template <class T>
FW_DEVICE void minAtomically(T* target, T value) {
  atomicMin(target, value);
}

/// Starts to copy 16 aligned bytes to shared memory. Unless `wanted`, it reads nothing and writes
/// zeros. The calling thread sees the bytes after `cpAsyncWaitAll`.
template <class T>
FW_DEVICE void cpAsync(T* to, const T* from, long long at, bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(unsigned(__cvta_generic_to_shared(to))), "l"(from + at), "r"(wanted ? 16 : 0)
               : "memory");
}
FW_DEVICE void cpAsyncWaitAll() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}
/// Closes a group of copies. `cpAsyncWait` waits for all but the newest `Running` groups.
FW_DEVICE void cpAsyncCommit() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}
template <int Running>
FW_DEVICE void cpAsyncWait() {
  asm volatile("cp.async.wait_group %0;" : : "n"(Running) : "memory");
}

// ldmatrix loads four 8 x 8 matrices of 16-bit numbers from shared memory. The 32 lanes pass the
// addresses of their 32 rows. Of each matrix, lane i gets the two neighbours at row i / 4 and
// column 2 * (i % 4).
#define FW_LDMATRIX(name, modifier)                                                             \
  FW_DEVICE void name(unsigned(&pairs)[4], const void* row) {                                   \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])               \
                 : "r"(unsigned(__cvta_generic_to_shared(row)))                                 \
                 : "memory");                                                                   \
  }
FW_LDMATRIX(ldmatrix, "")
FW_LDMATRIX(ldmatrixTransposed, ".trans")

// mma.sync adds a product of 16 x 16 by 16 x 8 to a warp's sums. `a` is four matrices as ldmatrix
// gives them, in column-major order. `b0` and `b1` are two transposed ones.
#define FW_MMA_SYNC(name, type)                                                           \
  FW_DEVICE void name(float(&sums)[4], const unsigned(&a)[4], unsigned b0, unsigned b1) { \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                   \
                 ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"   \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])             \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));         \
  }
FW_MMA_SYNC(mmaSyncBf16, "bf16")
FW_MMA_SYNC(mmaSyncF16, "f16")

// The same for 16 x 32 by 32 x 8 bytes, of which the right ones are signed. The sums wrap.
#define FW_MMA_SYNC_BYTES(name, type)                                                      \
  FW_DEVICE void name(int(&sums)[4], const unsigned(&a)[4], unsigned b0, unsigned b1) {    \
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32." type                             \
                 ".s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])              \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));          \
  }
FW_MMA_SYNC_BYTES(mmaSyncI8, "s8")
FW_MMA_SYNC_BYTES(mmaSyncU8, "u8")

// Each computes a * b + c for two pairs of 16-bit floats at once, and keeps subnormal numbers.
#define FW_FMA_OF_PAIRS(name, type)                                    \
  FW_DEVICE unsigned name(unsigned a, unsigned b, unsigned c) {        \
    asm("fma.rn." type " %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b)); \
    return c;                                                          \
  }
FW_FMA_OF_PAIRS(fmaOfBf16Pairs, "bf16x2")
FW_FMA_OF_PAIRS(fmaOfF16Pairs, "f16x2")

/// `base` with the byte number `place` of `word` as its lowest byte.
FW_DEVICE unsigned withLowByte(unsigned base, unsigned word, int place) {
  return __byte_perm(word, base, 0x7650 + place);
}

FW_DEVICE unsigned mulHigh(unsigned a, unsigned b) {
  return __umulhi(a, b);
}
FW_DEVICE unsigned long long mulHigh(unsigned long long a, unsigned long long b) {
  return __umul64hi(a, b);
}

// Each rounds two floats, with the first in the low half. That is no slower than rounding one.
#define FW_ROUND_PAIR(name, Pair, instruction, constraint)                    \
  FW_DEVICE Pair name(float low, float high) {                                \
    Pair pair;                                                                \
    asm(instruction " %0, %1, %2;" : constraint(pair) : "f"(high), "f"(low)); \
    return pair;                                                              \
  }
FW_ROUND_PAIR(roundToBf16, unsigned, "cvt.rn.bf16x2.f32", "=r")
FW_ROUND_PAIR(roundToF16, unsigned, "cvt.rn.f16x2.f32", "=r")
// NVRTC 12.0 has these instructions only from sm_90 on.
#if __CUDA_ARCH__ >= 900 || \
    (__CUDA_ARCH__ >= 890 && (__CUDACC_VER_MAJOR__ > 12 || __CUDACC_VER_MINOR__ >= 1))
#define FW_HAS_FP8
FW_ROUND_PAIR(saturateToE4m3, unsigned short, "cvt.rn.satfinite.e4m3x2.f32", "=h")
FW_ROUND_PAIR(saturateToE5m2, unsigned short, "cvt.rn.satfinite.e5m2x2.f32", "=h")
/// Converts two 8-bit codes to a pair of f16.
FW_DEVICE unsigned widenE4m3ToF16(unsigned short codes) {
  unsigned pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(codes));
  return pair;
}
#endif
FW_DEVICE float widenF16(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

#define FW_INSTRUCTION_1(name, instruction) \
  FW_DEVICE float name(float x) {           \
    asm(instruction " %0, %0;" : "+f"(x));  \
    return x;                               \
  }
#define FW_INSTRUCTION_2(name, instruction)             \
  FW_DEVICE float name(float a, float b) {              \
    asm(instruction " %0, %0, %1;" : "+f"(a) : "f"(b)); \
    return a;                                           \
  }
FW_INSTRUCTION_1(fastExp2, "ex2.approx.ftz.f32")
FW_INSTRUCTION_1(fastTanh, "tanh.approx.f32")
FW_INSTRUCTION_1(fastReciprocal, "rcp.approx.ftz.f32")
FW_INSTRUCTION_2(maximum, "max.NaN.f32")
FW_INSTRUCTION_2(minimum, "min.NaN.f32")

}  // namespace fw
