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

/// Keeps the compiler from moving a use of these registers across a wgmma or a `wgmmaWait`. It does
/// not know that a wgmma reads and writes its registers asynchronously.
template <int Steps>
FW_DEVICE void pinRegisters(f32 (&sums)[Steps][4]) {
  UNROLL for (int i = 0; i < Steps * 4; ++i) asm volatile("" : "+f"(sums[i / 4][i % 4]));
}
template <int Steps>
FW_DEVICE void pinRegisters(u32 (&pairs)[Steps][4]) {
  UNROLL for (int i = 0; i < Steps * 4; ++i) asm volatile("" : "+r"(pairs[i / 4][i % 4]));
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
// - `wgmmaFromShared` has both in shared memory. Each row of b's tile is a column of b.
// - `wgmmaFromRegisters` has a in registers, laid out as for mma.sync, and always accumulates.
// clang-format off
#define FW_SUMS_4(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define FW_SUMS_16(i) FW_SUMS_4(i), FW_SUMS_4(i + 1), FW_SUMS_4(i + 2), FW_SUMS_4(i + 3)
#define FW_SUMS_OF_64 FW_SUMS_16(0), FW_SUMS_16(4)
#define FW_SUMS_OF_128 FW_SUMS_OF_64, FW_SUMS_16(8), FW_SUMS_16(12)
#define FW_NAMES_OF_64                                                               \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "           \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define FW_NAMES_OF_128 FW_NAMES_OF_64 ", "                                          \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define FW_DESCRIPTOR(name, low) ".reg .b64 " name "; mov.b64 " name ", {" low ", 0x40000040}; "
#define FW_WGMMA(T, columns) \
  "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." #T "." #T " {" FW_NAMES_OF_##columns "}, "
#define FW_PRODUCTS(T, columns, in0, in1, in2, in3, in4)                                          \
  FW_DEVICE void wgmmaFromShared(f32 (*sums)[4], u32 a, u32 b, bool adds, T, WgmmaColumns<columns>) { \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, " in2 ", 0; "                                    \
                 FW_DESCRIPTOR("a", in0) FW_DESCRIPTOR("b", in1)                                  \
                 FW_WGMMA(T, columns) "a, b, p, 1, 1, 0, 0; }"                                    \
                 : FW_SUMS_OF_##columns : "r"(a), "r"(b), "r"(int(adds)));                        \
  }                                                                                               \
  FW_DEVICE void wgmmaFromRegisters(f32 (*sums)[4], const u32 (&a)[4], u32 b, T, WgmmaColumns<columns>) { \
    asm volatile("{ " FW_DESCRIPTOR("b", in4)                                                     \
                 FW_WGMMA(T, columns) "{" in0 ", " in1 ", " in2 ", " in3 "}, b, 1, 1, 1, 1; }"    \
                 : FW_SUMS_OF_##columns : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b));    \
  }
FW_PRODUCTS(bf16, 64, "%32", "%33", "%34", "%35", "%36")
FW_PRODUCTS(f16, 64, "%32", "%33", "%34", "%35", "%36")
FW_PRODUCTS(bf16, 128, "%64", "%65", "%66", "%67", "%68")
FW_PRODUCTS(f16, 128, "%64", "%65", "%66", "%67", "%68")
// clang-format on

}  // namespace fw
