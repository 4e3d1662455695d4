// Scans, with whatever reductions run along the same axes.
#include "schedule/cpu_tiles.h"
#include "schedule/registry.h"
#include "schedule/rows.h"

namespace fusewright {

OrRefusal<Schedule> scheduleScan(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (!runtime.hasScan()) return Refusal{RefusalKind::NoScan, "the segment has no scan"};
  if (device.isCpu()) return cpuRows(runtime, device);

  Schedule schedule = streamRows(runtime, device);
  // A step's loads start only when the step before has its carry.
  schedule.prefetches = schedule.steps(runtime) > 1;
  // Blocks that share a row read it twice, so they do only where SMs would be idle.
  if (!leavesSmsIdle(schedule, runtime, device)) return schedule;
  if (!llvm::all_of(runtime.reductions, std::mem_fn(&ReductionInfo::trailing)))
    return tooFewBlocks(schedule, runtime);
  fillChip(schedule, runtime, device, device.threads_per_sm / 2);
  return schedule;
}

}  // namespace fusewright
