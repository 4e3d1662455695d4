// Schedules reductions whose results the kernel uses again. Each row stays in one block or cluster.
#include "schedule/cpu_tiles.h"
#include "schedule/registry.h"
#include "schedule/rows.h"

namespace fusewright {

OrRefusal<Schedule> scheduleNormalization(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (runtime.hasScan()) return Refusal{RefusalKind::HasScan, "the segment has a scan"};
  if (!runtime.hasReduction())
    return Refusal{RefusalKind::NoReduction, "the segment has no reduction"};
  if (!runtime.reusesReduction())
    return Refusal{RefusalKind::NoReuse, "no reduction's result is used along the reduced axes"};
  if (device.isCpu()) return cpuRows(runtime, device);

  if (hasInterleavedRows(runtime, device))
    return Refusal{RefusalKind::TooFewBlocks, "its rows are interleaved in memory, in short runs"};
  if (reducesColumns(runtime)) return persistentRows(runtime, device);
  Schedule schedule = holdRows(runtime, device);
  if (leavesSmsIdle(schedule, runtime, device)) return tooFewBlocks(schedule, runtime);
  return schedule;
}

}  // namespace fusewright
