// Reductions whose results the kernel uses again, with each row in one block or cluster.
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

  if (hasShortPieces(runtime, device))
    return Refusal{RefusalKind::TooFewBlocks, "its rows lie in memory in short pieces"};
  if (reducesColumns(runtime)) return walkRows(runtime, device);
  Schedule schedule = holdRows(runtime, device);
  if (leavesSmsIdle(schedule, runtime, device)) return tooFewBlocks(schedule, runtime);
  return schedule;
}

}  // namespace fusewright
