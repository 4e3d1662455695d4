// What the heuristics know about a chip: plain data, so that they run without one.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace fusewright {

constexpr int warp_size = 32;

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

  std::string archName() const { return "sm_" + std::to_string(arch); }
};

/// A typical chip of an architecture such as "sm_90".
DeviceInfo knownDevice(std::string_view arch);

}  // namespace fusewright
