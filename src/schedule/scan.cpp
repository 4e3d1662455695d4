// Schedules scans, together with any reductions along the same axes.
#include "schedule/cpu_tiles.h"
#include "schedule/registers.h"
#include "schedule/registry.h"
#include "schedule/rows.h"

namespace fusewright {

OrRefusal<Schedule> scheduleScan(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (!runtime.hasScan()) return Refusal{RefusalKind::NoScan, "the segment has no scan"};
  if (device.isCpu()) return cpuRows(runtime, device);

  Schedule schedule = streamRows(runtime, device);
  // A step cannot load until the step before has its carry, so it is worth prefetching.
  schedule.prefetches = schedule.steps(runtime) > 1;
  // A split scan reads its row twice, so it pays only where SMs would otherwise be idle.
  if (!leavesSmsIdle(schedule, runtime, device)) return schedule;
  if (!llvm::all_of(runtime.reductions, std::mem_fn(&ReductionInfo::trailing)))
    return tooFewBlocks(schedule, runtime);
  fillChip(schedule, runtime, device,
           threadsInOneWave(estimateRegisters(schedule, runtime), device));
  return schedule;
}

}  // namespace fusewright
