// Reductions whose results are only stored, perhaps after more elementwise ops.
#include "schedule/registry.h"
#include "schedule/tiling.h"

namespace fusewright {

OrRefusal<Schedule> scheduleReduction(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (runtime.hasScan()) return Refusal{RefusalKind::HasScan, "the segment has a scan"};
  if (!runtime.hasReduction())
    return Refusal{RefusalKind::NoReduction, "the segment has no reduction"};
  if (runtime.reusesReduction())
    return Refusal{RefusalKind::ReusesReduction,
                   "a reduction's result is used along the reduced axes"};

  Schedule schedule = tileRows(runtime, device, 2 * small_block);
  splitRows(schedule, runtime, device);
  return schedule;
}

}  // namespace fusewright
