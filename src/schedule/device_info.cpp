#include "schedule/device_info.h"

#include "support/error.h"

namespace fusewright {

DeviceInfo knownDevice(std::string_view arch) {
  const DeviceInfo chips[] = {
      {.name = "A100", .arch = 80, .sm_count = 108, .dram_bytes_per_ns = 2039},
      {.name = "A10", .arch = 86, .sm_count = 72, .threads_per_sm = 1536, .dram_bytes_per_ns = 600},
      {.name = "RTX 4090",
       .arch = 89,
       .sm_count = 128,
       .threads_per_sm = 1536,
       .dram_bytes_per_ns = 1008},
      {},
      {.name = "B200", .arch = 100, .sm_count = 148, .dram_bytes_per_ns = 8000},
      {.name = "RTX 5090",
       .arch = 120,
       .sm_count = 170,
       .threads_per_sm = 1536,
       .dram_bytes_per_ns = 1792},
  };
  std::string names;
  for (const DeviceInfo& chip : chips) {
    if (chip.archName() == arch) return chip;
    names += (names.empty() ? "" : ", ") + chip.archName();
  }
  throwUserError("unknown architecture '{}'; use one of {}", arch, names);
}

}  // namespace fusewright
