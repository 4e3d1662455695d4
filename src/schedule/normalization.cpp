// Reductions whose results the kernel uses again, with each row in one block.
#include "schedule/registry.h"
#include "schedule/tiling.h"

namespace fusewright {

OrRefusal<Schedule> scheduleNormalization(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (runtime.hasScan()) return Refusal{RefusalKind::HasScan, "the segment has a scan"};
  if (!runtime.hasReduction())
    return Refusal{RefusalKind::NoReduction, "the segment has no reduction"};
  if (!runtime.reusesReduction())
    return Refusal{RefusalKind::NoReuse, "no reduction's result is used along the reduced axes"};

  // Two such blocks fit an SM with 64 registers for each thread, so one loads while one reduces.
  Schedule schedule = tileRows(runtime, device, 4 * small_block);
  // A row that does not fit the registers is read again.
  if (leavesSmsIdle(schedule, runtime, device)) return tooFewBlocks(schedule, runtime);
  return schedule;
}

}  // namespace fusewright
