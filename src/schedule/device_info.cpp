#include "schedule/device_info.h"

#include "llvm/ADT/StringRef.h"
#include "support/error.h"

namespace fusewright {

std::string_view describe(CpuProducts products) {
  switch (products) {
    case CpuProducts::F32: return "f32 multiply-adds";
    case CpuProducts::Bf16Dot: return "bf16 dot products";
    case CpuProducts::Amx: return "AMX tiles";
  }
  FW_BUG("unknown products");
}

DeviceInfo knownDevice(std::string_view arch) {
  constexpr int kb = 1024;
  constexpr int64_t mb = 1 << 20;
  // clang-format off
  const DeviceInfo chips[] = {
      // name      arch  SMs  threads    static   GB/s  shared    L2        cluster
      {"A100",     80,   108, 2048, 1024, 48 * kb, 2039, 164 * kb, 40 * mb,  1},
      {"A10",      86,   72,  1536, 1024, 48 * kb, 600,  100 * kb, 6 * mb,   1},
      {"Orin",     87,   16,  1536, 1024, 48 * kb, 205,  164 * kb, 4 * mb,   1},
      {"GPU",      88,   16,  1536, 1024, 48 * kb, 205,  100 * kb, 4 * mb,   1},
      {"RTX 4090", 89,   128, 1536, 1024, 48 * kb, 1008, 100 * kb, 72 * mb,  1},
      {},
      {"B200",     100,  148, 2048, 1024, 48 * kb, 8000, 228 * kb, 126 * mb, 16},
      {"B300",     103,  148, 2048, 1024, 48 * kb, 8000, 228 * kb, 126 * mb, 16},
      {"Thor",     110,  20,  1536, 1024, 48 * kb, 273,  228 * kb, 32 * mb,  8},
      {"RTX 5090", 120,  170, 1536, 1024, 48 * kb, 1792, 100 * kb, 96 * mb,  8},
      {"GB10",     121,  48,  1536, 1024, 48 * kb, 273,  100 * kb, 24 * mb,  8},
  };
  // clang-format on
  std::string names;
  for (const DeviceInfo& chip : chips) {
    if (chip.archName() == arch) return chip;
    names += (names.empty() ? "" : ", ") + chip.archName();
  }
  // These limits are the least of any chip with clusters, so that its kernels can launch.
  DeviceInfo later{
      .name = "GPU", .threads_per_sm = 1536, .shared_bytes_per_sm = 100 * kb, .max_cluster = 8};
  llvm::StringRef number = arch;
  if (number.consume_front("sm_") && !number.getAsInteger(10, later.arch) && later.arch >= 100)
    return later;
  throwUserError("unknown architecture '{}'; use one of {}, or a later one that NVRTC knows", arch,
                 names);
}

DeviceInfo typicalCpu(std::string name, int vector_bytes, CpuProducts bf16_products) {
  return {.name = std::move(name),
          .arch = 0,
          .sm_count = 16,
          .dram_bytes_per_ns = 100,
          .l2_bytes = int64_t{512} << 10,
          // Two instructions on a register of f32 in each cycle, at 3 GHz.
          .instructions_per_sm_ns = vector_bytes / 4 * 2 * 3,
          .vector_bytes = vector_bytes,
          .bf16_products = bf16_products};
}

}  // namespace fusewright
