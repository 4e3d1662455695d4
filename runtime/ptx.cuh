// Everything that only a GPU can do. The emulator replaces this file, and no other.
// It includes no CUDA header, since those take longer to compile than most kernels.
#define FW_DEVICE __device__ __forceinline__
#define FW_KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define FW_PART static __device__ __noinline__ void
#define UNROLL _Pragma("unroll")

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
FW_DEVICE void barrier() {
  __syncthreads();
}

/// The word that the given lane of this warp passes. The whole warp must call it.
FW_DEVICE unsigned wordFromLane(unsigned word, int lane) {
  return __shfl_sync(~0u, word, lane);
}
FW_DEVICE unsigned wordFromPartner(unsigned word, int distance) {
  return __shfl_xor_sync(~0u, word, distance);
}

FW_DEVICE unsigned mulHigh(unsigned a, unsigned b) {
  return __umulhi(a, b);
}
FW_DEVICE unsigned long long mulHigh(unsigned long long a, unsigned long long b) {
  return __umul64hi(a, b);
}

// The two-element conversions run at four times the rate of the single ones.
FW_DEVICE unsigned short roundToBf16(float x) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, 0f00000000;" : "=r"(pair) : "f"(x));
  return pair >> 16;
}
FW_DEVICE unsigned short roundToF16(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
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
