// What the heuristics know about a chip: plain data, so that they run without one.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace fusewright {

constexpr int warp_size = 32;
/// The oldest supported GPU. The device library needs its bf16 conversions, and its max that keeps
/// NaNs.
constexpr int oldest_gpu_arch = 80;
/// Every chip with clusters can run one of this many blocks. A kernel must opt in to a larger one.
constexpr int portable_cluster_size = 8;

/// The instructions with which a CPU's main loop multiplies. All of them sum in f32.
enum class CpuProducts : uint8_t {
  /// Multiply-adds, on operands that are converted to f32.
  F32,
  /// AVX512-BF16's dot products of pairs.
  Bf16Dot,
  Amx,
};

std::string_view describe(CpuProducts products);

/// The defaults are an H100's.
struct DeviceInfo {
  std::string name = "H100";
  /// The compute capability, such as 90 for sm_90.
  int arch = 90;
  int sm_count = 132;
  int threads_per_sm = 2048;
  int max_threads_per_block = 1024;
  /// Static shared memory, which is what kernels declare.
  int shared_bytes_per_block = 48 * 1024;
  int dram_bytes_per_ns = 3350;
  int shared_bytes_per_sm = 228 * 1024;
  int64_t l2_bytes = int64_t{50} << 20;
  /// The most blocks in a cluster; 1 if the chip has no clusters.
  int max_cluster = 16;
  /// In 32-bit registers. It is the same on every supported GPU.
  int registers_per_sm = 64 * 1024;
  /// An SM issues for 128 threads in each cycle, at about 1.7 GHz.
  int instructions_per_sm_ns = 218;
  /// The size of a CPU's vector registers, or 0 for a GPU.
  int vector_bytes = 0;
  /// How a CPU multiplies tiles of bf16.
  CpuProducts bf16_products = CpuProducts::F32;
  /// Whether a CPU has the VNNI instructions, which multiply bytes and add them in 32 bits.
  bool has_vnni = false;
  /// This is the caller's choice in RunOptions, and not a property of the chip.
  bool batch_invariant = false;
  /// Tests clear this to have even small matmuls generated, which a library would run faster.
  bool prefers_libraries = true;
  /// Tests set this to have short axes unrolled and cats cut into pieces wherever that is possible.
  /// It is also passed on to the RewriteTarget.
  bool specializes_always = false;

  bool isCpu() const { return vector_bytes > 0; }
  /// The most shared memory that one block can opt in to. The driver reserves 1 KB for each block.
  int maxSharedBytes() const { return shared_bytes_per_sm - 1024; }
  std::string archName() const { return isCpu() ? "cpu" : "sm_" + std::to_string(arch); }
};

/// A typical chip of an architecture such as "sm_90". One from sm_100 on that is unknown here gets
/// modest limits, and NVRTC decides whether it exists.
DeviceInfo knownDevice(std::string_view arch);

/// A typical CPU with such vectors. Its cores and caches are not this machine's, so that a result
/// has the same bits however many threads compute it.
DeviceInfo typicalCpu(std::string name, int vector_bytes,
                      CpuProducts bf16_products = CpuProducts::F32);

}  // namespace fusewright
