// What only sm_90a can do: wgmma, TMA and their barriers. The emulator replaces this file.
#define FW_IN_PLACE const __grid_constant__

namespace fw {

/// The swizzle works on addresses, so its tiles start at multiples of 1,024.
FW_DEVICE char* swizzledShared() {
  extern __shared__ __align__(1024) char swizzled_bytes[];
  return swizzled_bytes;
}
FW_DEVICE u32 sharedAddressOf(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

template <int Registers>
FW_DEVICE void lowerRegistersTo() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"(Registers));
}
template <int Registers>
FW_DEVICE void raiseRegistersTo() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"(Registers));
}

/// A barrier in shared memory. A phase ends after so many arrivals, and all the bytes that it
/// expects.
struct Signal {
  u64 state;

  /// One thread opens it, before `shareWithEngines` and a barrier.
  FW_DEVICE void open(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
                 :
                 : "r"(sharedAddressOf(this)), "r"(arrivals)
                 : "memory");
  }
  /// Once for the whole warp.
  FW_DEVICE void arrive() {
    joinWarp();
    asm volatile("{ .reg .pred p; elect.sync _|p, ~0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }"
                 :
                 : "r"(sharedAddressOf(this))
                 : "memory");
  }
  FW_DEVICE void arriveAlone() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];"
                 :
                 : "r"(sharedAddressOf(this))
                 : "memory");
  }
  /// This thread arrives once more, when all that it has started with `startCopy` is there.
  FW_DEVICE void arriveAfterCopies() {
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
  /// Until phase number `phase` has ended, which must be the present one or the one before it.
  FW_DEVICE void await(u32 phase) {
    asm volatile(
        "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; "
        "@!p bra again; }"
        :
        : "r"(sharedAddressOf(this)), "r"(phase % 2)
        : "memory");
  }
};

/// Lets the tensor cores and the copy engine see what threads have written to shared memory.
FW_DEVICE void shareWithEngines() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

struct alignas(64) TensorMap {
  u64 opaque[16];
};

/// Copies the map's box at these coordinates, with zeros for what lies outside its tensor. What is
/// read just once leaves L2 first.
FW_DEVICE void startBox(void* to, const TensorMap& map, const i32 (&at)[5], bool is_read_once,
                        Signal& signal) {
  u64 policy;
  if (is_read_once)
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  else
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%3, %4, %5, %6, %7}], [%2], %8;"
      :
      : "r"(sharedAddressOf(to)), "l"(&map), "r"(sharedAddressOf(&signal)), "r"(at[0]), "r"(at[1]),
        "r"(at[2]), "r"(at[3]), "r"(at[4]), "l"(policy)
      : "memory");
}

/// Keeps the compiler from moving a use of these registers past a start of products or a wait.
template <int Steps>
FW_DEVICE void pin(f32 (&sums)[Steps][4]) {
  UNROLL for (int i = 0; i < Steps * 4; ++i) asm volatile("" : "+f"(sums[i / 4][i % 4]));
}
template <int Steps>
FW_DEVICE void pin(u32 (&pairs)[Steps][4]) {
  UNROLL for (int i = 0; i < Steps * 4; ++i) asm volatile("" : "+r"(pairs[i / 4][i % 4]));
}

// Four warps start a group of products together. It runs while they go on.
FW_DEVICE void beginProducts() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
FW_DEVICE void endProducts() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
/// Until only the newest `Running` groups may still run.
template <int Running>
FW_DEVICE void awaitProducts() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(Running) : "memory");
}

template <int Columns>
struct ProductWidth {};

// Each is a product of 64 x 16 by 16 x Columns. An operand in shared memory is the low half of its
// descriptor. The high half says that it has the 128-byte swizzle, and 1,024 bytes for 8 rows.
// `startProduct` takes the rows of b as its columns. `addProduct` has a in registers, as mma.sync.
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
  FW_DEVICE void startProduct(f32 (*sums)[4], u32 a, u32 b, bool adds, T, ProductWidth<columns>) { \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, " in2 ", 0; "                                    \
                 FW_DESCRIPTOR("a", in0) FW_DESCRIPTOR("b", in1)                                  \
                 FW_WGMMA(T, columns) "a, b, p, 1, 1, 0, 0; }"                                    \
                 : FW_SUMS_OF_##columns : "r"(a), "r"(b), "r"(int(adds)));                        \
  }                                                                                               \
  FW_DEVICE void addProduct(f32 (*sums)[4], const u32 (&a)[4], u32 b, T, ProductWidth<columns>) { \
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
