#include "schedule/cost.h"

namespace fusewright {
namespace {

constexpr double launch_ns = 2000;

// Memory is moved in sectors of this size, whatever part of one is wanted.
constexpr int sector_bytes = 32;

/// The extra bytes of accesses that run across the order in which the threads do.
double scatteredBytes(const Schedule& schedule, const RuntimeInfo& runtime) {
  if (runtime.order.empty()) return 0;
  const int inner = runtime.order[0];
  double extra = 0;
  for (const AccessInfo& access : runtime.accesses) {
    if (access.inner_axis == inner || llvm::is_contained(schedule.staged, access.operation))
      continue;
    const int64_t gap =
        std::min<int64_t>(std::abs(access.strides[inner]), sector_bytes / access.element_bytes);
    if (gap > 1)
      extra += static_cast<double>(access.bytes * (std::min(gap, runtime.extents[inner]) - 1));
  }
  return extra;
}

}  // namespace

double estimateNanoseconds(const Schedule& schedule, const RuntimeInfo& runtime,
                           const DeviceInfo& device) {
  const double bytes = static_cast<double>(runtime.bytes + bytesReadAgain(schedule, runtime)) +
                       scatteredBytes(schedule, runtime);
  const int64_t partials = partialBytes(schedule, runtime);
  const double moving = (bytes + 2 * static_cast<double>(partials)) / device.dram_bytes_per_ns;
  const double computing = runtime.instructions / (device.instructions_per_sm_ns * device.sm_count);
  return launch_ns * (partials > 0 ? 2 : 1) + std::max(moving, computing);
}

}  // namespace fusewright
