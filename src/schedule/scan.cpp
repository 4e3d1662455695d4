// Scans, with whatever reductions run along the same axes.
#include "schedule/registry.h"
#include "schedule/tiling.h"

namespace fusewright {

OrRefusal<Schedule> scheduleScan(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (!runtime.hasScan()) return Refusal{RefusalKind::NoScan, "the segment has no scan"};

  Schedule schedule = tileRows(runtime, device, 2 * small_block);
  // Blocks that share a row read it twice, so they do only where SMs would be idle.
  if (!leavesSmsIdle(schedule, runtime, device)) return schedule;
  if (!runtime.splittable) return tooFewBlocks(schedule, runtime);
  splitRows(schedule, runtime, device);
  return schedule;
}

}  // namespace fusewright
