// The PTX instructions that only sm_90a has: wgmma, TMA, mbarriers and setmaxnreg. The emulator
// replaces this file.
#define FW_IN_PLACE const __grid_constant__

namespace fw {

/// The dynamic shared memory. The 128-byte swizzle is a function of the address, so swizzled tiles
/// must start at multiples of 1,024 bytes.
FW_DEVICE char* swizzledShared() {
  extern __shared__ __align__(1024) char swizzled_bytes[];
  return swizzled_bytes;
}
FW_DEVICE u32 sharedAddressOf(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

// A warpgroup gives registers to the block's pool, or takes them from it.
template <int Registers>
FW_DEVICE void lowerRegistersTo() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"(Registers));
}
template <int Registers>
FW_DEVICE void raiseRegistersTo() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"(Registers));
}

/// True in one lane of the warp, all of whose lanes must call this. Unlike a test of the lane's
/// number, it lets ptxas issue that lane's TMA copies from uniform registers.
FW_DEVICE bool isElected() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, ~0; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

/// An mbarrier in shared memory. A phase completes when it has had the number of arrivals given to
/// `init`, and TMA has delivered all the bytes that were announced with `expectBytes`.
struct MBarrier {
  u64 state;

  /// One thread calls this. `fenceAsyncProxy` and a block barrier must follow before any other use.
  FW_DEVICE void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
                 :
                 : "r"(sharedAddressOf(this)), "r"(arrivals)
                 : "memory");
  }
  /// One arrival for the whole warp, all of whose lanes must call this.
  FW_DEVICE void arriveForWarp() {
    joinWarp();
    asm volatile("{ .reg .pred p; elect.sync _|p, ~0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }"
                 :
                 : "r"(sharedAddressOf(this))
                 : "memory");
  }
  /// The same, on this mbarrier in each of the cluster's `blocks` blocks.
  FW_DEVICE void arriveForWarpInCluster(u32 blocks) {
    joinWarp();
    asm volatile(
        "{ .reg .pred p; .reg .b32 at; setp.lt.u32 p, %1, %2; "
        "@p mapa.shared::cluster.u32 at, %0, %1; @p mbarrier.arrive.shared::cluster.b64 _, [at]; }"
        :
        : "r"(sharedAddressOf(this)), "r"(threadIdx.x % 32), "r"(blocks)
        : "memory");
  }
  /// One arrival for the calling thread.
  FW_DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];"
                 :
                 : "r"(sharedAddressOf(this))
                 : "memory");
  }
  /// One arrival for the calling thread, made when all its earlier `cpAsync` copies have landed.
  FW_DEVICE void arriveAfterCpAsync() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];"
                 :
                 : "r"(sharedAddressOf(this))
                 : "memory");
  }
  FW_DEVICE void expectBytes(u32 bytes) {
    asm volatile("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;"
                 :
                 : "r"(sharedAddressOf(this)), "r"(bytes)
                 : "memory");
  }
  /// Waits until phase number `phase` has completed. The hardware keeps only a phase's parity, so
  /// `phase` must be the current phase or the one before it.
  FW_DEVICE void wait(u32 phase) {
    asm volatile(
        "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; "
        "@!p bra again; }"
        :
        : "r"(sharedAddressOf(this)), "r"(phase % 2)
        : "memory");
  }
};

/// wgmma and TMA access shared memory through the async proxy. This fence lets them see what
/// threads have written there with ordinary stores or `cpAsync`.
FW_DEVICE void fenceAsyncProxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

struct alignas(64) TensorMap {
  u64 opaque[16];
};

/// Starts to copy the box of `map` at these coordinates to shared memory, with zeros for what lies
/// outside the tensor. `mbarrier` counts the bytes as they land. A box that `is_read_once` is the
/// first to be evicted from L2.
FW_DEVICE void tmaLoad(void* to, const TensorMap& map, const i32 (&at)[5], bool is_read_once,
                       MBarrier& mbarrier) {
  u64 policy;
  if (is_read_once)
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  else
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%3, %4, %5, %6, %7}], [%2], %8;"
      :
      : "r"(sharedAddressOf(to)), "l"(&map), "r"(sharedAddressOf(&mbarrier)), "r"(at[0]),
        "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]), "l"(policy)
      : "memory");
}

/// The same, to `to` and `mbarrier` in each block of a cluster of Blocks.
template <int Blocks>
FW_DEVICE void tmaMulticast(void* to, const TensorMap& map, const i32 (&at)[5],
                            MBarrier& mbarrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%3, %4, %5, %6, %7}], [%2], %8;"
      :
      : "r"(sharedAddressOf(to)), "l"(&map), "r"(sharedAddressOf(&mbarrier)), "r"(at[0]),
        "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]), "h"(u16((1 << Blocks) - 1))
      : "memory");
}

/// Keeps the compiler from moving a use of these registers across a wgmma or a `wgmmaWait`. It does
/// not know that a wgmma reads and writes its registers asynchronously.
template <int Steps>
FW_DEVICE void pinRegisters(f32 (&sums)[Steps][4]) {
  UNROLL for (int i = 0; i < Steps * 4; ++i) asm volatile("" : "+f"(sums[i / 4][i % 4]));
}
template <class Word, int Steps>
FW_DEVICE void pinRegisters(Word (&words)[Steps][4]) {
  UNROLL for (int i = 0; i < Steps * 4; ++i) asm volatile("" : "+r"(words[i / 4][i % 4]));
}

// A warpgroup calls `wgmmaFence`, issues some wgmmas, and closes that group with `wgmmaCommit`. The
// group runs asynchronously.
FW_DEVICE void wgmmaFence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
FW_DEVICE void wgmmaCommit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
/// Waits until all but the newest `Running` groups have finished.
template <int Running>
FW_DEVICE void wgmmaWait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(Running) : "memory");
}

template <int Columns>
struct WgmmaColumns {};

// Each wgmma multiplies a, of 64 x 16, by b, of 16 x Columns. An operand in shared memory is passed
// as the low half of its matrix descriptor. The high half is a constant, which stands for the
// 128-byte swizzle and a stride of 1,024 bytes between groups of 8 rows.
// - `wgmmaFromShared` has both in shared memory. The rows of their tiles run along K, unless the
//   operand is transposed.
// - `wgmmaFromRegisters` has a in registers, laid out as for mma.sync, and always accumulates.
// clang-format off
#define FW_SUMS_4(c, i) c(sums[i][0]), c(sums[i][1]), c(sums[i][2]), c(sums[i][3])
#define FW_SUMS_16(c, i) FW_SUMS_4(c, i), FW_SUMS_4(c, i + 1), FW_SUMS_4(c, i + 2), FW_SUMS_4(c, i + 3)
#define FW_SUMS_OF_64(c) FW_SUMS_16(c, 0), FW_SUMS_16(c, 4)
#define FW_SUMS_OF_128(c) FW_SUMS_OF_64(c), FW_SUMS_16(c, 8), FW_SUMS_16(c, 12)
#define FW_SUMS_OF_192(c) FW_SUMS_OF_128(c), FW_SUMS_16(c, 16), FW_SUMS_16(c, 20)
#define FW_SUMS_OF_256(c) FW_SUMS_OF_192(c), FW_SUMS_16(c, 24), FW_SUMS_16(c, 28)
#define FW_NAMES_OF_64                                                               \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "           \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define FW_NAMES_OF_128 FW_NAMES_OF_64 ", "                                          \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define FW_NAMES_OF_192 FW_NAMES_OF_128 ", " \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
  "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define FW_NAMES_OF_256 FW_NAMES_OF_192 ", " \
  "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
  "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define FW_DESCRIPTOR(name, low) ".reg .b64 " name "; mov.b64 " name ", {" low ", 0x40000040}; "
#define FW_WGMMA(T, columns) \
  "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." #T "." #T " {" FW_NAMES_OF_##columns "}, "
// The last five arguments name the five operands of the asm statement that follow the sums.
#define FW_FROM_SHARED(T, columns, in0, in1, in2, in3, in4)                                       \
  template <bool TransposesA = false, bool TransposesB = false>                                   \
  FW_DEVICE void wgmmaFromShared(f32 (*sums)[4], u32 a, u32 b, bool adds, T, WgmmaColumns<columns>) { \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, " in2 ", 0; "                                    \
                 FW_DESCRIPTOR("a", in0) FW_DESCRIPTOR("b", in1)                                  \
                 FW_WGMMA(T, columns) "a, b, p, 1, 1, " in3 ", " in4 "; }"                        \
                 : FW_SUMS_OF_##columns("+f")                                                     \
                 : "r"(a), "r"(b), "r"(int(adds)), "n"(int(TransposesA)), "n"(int(TransposesB))); \
  }
#define FW_PRODUCTS(T, columns, in0, in1, in2, in3, in4)                                          \
  FW_FROM_SHARED(T, columns, in0, in1, in2, in3, in4)                                             \
  FW_DEVICE void wgmmaFromRegisters(f32 (*sums)[4], const u32 (&a)[4], u32 b, T, WgmmaColumns<columns>) { \
    asm volatile("{ " FW_DESCRIPTOR("b", in4)                                                     \
                 FW_WGMMA(T, columns) "{" in0 ", " in1 ", " in2 ", " in3 "}, b, 1, 1, 1, 1; }"    \
                 : FW_SUMS_OF_##columns("+f") : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b));    \
  }
FW_PRODUCTS(bf16, 64, "%32", "%33", "%34", "%35", "%36")
FW_PRODUCTS(f16, 64, "%32", "%33", "%34", "%35", "%36")
FW_PRODUCTS(bf16, 128, "%64", "%65", "%66", "%67", "%68")
FW_PRODUCTS(f16, 128, "%64", "%65", "%66", "%67", "%68")
FW_FROM_SHARED(bf16, 192, "%96", "%97", "%98", "%99", "%100")
FW_FROM_SHARED(f16, 192, "%96", "%97", "%98", "%99", "%100")
FW_FROM_SHARED(bf16, 256, "%128", "%129", "%130", "%131", "%132")
FW_FROM_SHARED(f16, 256, "%128", "%129", "%130", "%131", "%132")

// `wgmmaFp8` multiplies 64 x 32 by 32 x Columns from shared memory. Each is e4m3, or else e5m2.
#define FW_FP8_WGMMA(A, B, columns, in0, in1, in2)                                               \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, " in2 ", 0; "                                      \
               FW_DESCRIPTOR("a", in0) FW_DESCRIPTOR("b", in1)                                    \
               "wgmma.mma_async.sync.aligned.m64n" #columns "k32.f32." #A "." #B                  \
               " {" FW_NAMES_OF_##columns "}, a, b, p, 1, 1; }"                                   \
               : FW_SUMS_OF_##columns("+f") : "r"(a), "r"(b), "r"(int(adds)))
#define FW_FP8_PRODUCTS(columns, in0, in1, in2)                                                   \
  template <bool AIsE5m2, bool BIsE5m2>                                                           \
  FW_DEVICE void wgmmaFp8(f32 (*sums)[4], u32 a, u32 b, bool adds, WgmmaColumns<columns>) {       \
    if constexpr (AIsE5m2 && BIsE5m2) FW_FP8_WGMMA(e5m2, e5m2, columns, in0, in1, in2);           \
    else if constexpr (AIsE5m2) FW_FP8_WGMMA(e5m2, e4m3, columns, in0, in1, in2);                 \
    else if constexpr (BIsE5m2) FW_FP8_WGMMA(e4m3, e5m2, columns, in0, in1, in2);                 \
    else FW_FP8_WGMMA(e4m3, e4m3, columns, in0, in1, in2);                                        \
  }
FW_FP8_PRODUCTS(64, "%32", "%33", "%34")
FW_FP8_PRODUCTS(128, "%64", "%65", "%66")

// `wgmmaBytes` does the same for integers. The left ones are T, the right ones i8, and the sums wrap.
#define FW_BYTE_PRODUCT(T, type, columns, in0, in1, in2)                                          \
  FW_DEVICE void wgmmaBytes(i32 (*sums)[4], u32 a, u32 b, bool adds, T, WgmmaColumns<columns>) {  \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, " in2 ", 0; "                                    \
                 FW_DESCRIPTOR("a", in0) FW_DESCRIPTOR("b", in1)                                  \
                 "wgmma.mma_async.sync.aligned.m64n" #columns "k32.s32." #type ".s8"              \
                 " {" FW_NAMES_OF_##columns "}, a, b, p; }"                                       \
                 : FW_SUMS_OF_##columns("+r") : "r"(a), "r"(b), "r"(int(adds)));                  \
  }
FW_BYTE_PRODUCT(i8, s8, 64, "%32", "%33", "%34")
FW_BYTE_PRODUCT(u8, u8, 64, "%32", "%33", "%34")
FW_BYTE_PRODUCT(i8, s8, 128, "%64", "%65", "%66")
FW_BYTE_PRODUCT(u8, u8, 128, "%64", "%65", "%66")
// clang-format on

}  // namespace fw
