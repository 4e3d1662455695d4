// Reductions whose results are only stored, perhaps after more elementwise ops.
#include "schedule/cpu_tiles.h"
#include "schedule/registry.h"
#include "schedule/rows.h"

namespace fusewright {

OrRefusal<Schedule> scheduleReduction(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (runtime.hasScan()) return Refusal{RefusalKind::HasScan, "the segment has a scan"};
  if (!runtime.hasReduction())
    return Refusal{RefusalKind::NoReduction, "the segment has no reduction"};
  if (runtime.reusesReduction())
    return Refusal{RefusalKind::ReusesReduction,
                   "a reduction's result is used along the reduced axes"};
  if (device.isCpu()) return cpuRows(runtime, device);
  if (reducesColumns(runtime)) return walkRows(runtime, device);

  Schedule schedule = streamRows(runtime, device);
  if (hasShortPieces(runtime, device)) {
    // Blocks treat the piece as parallel, and leave it to the second launch.
    AxisList columns = runtime.axesIn(~runtime.reduced);
    columns.insert(columns.begin(), runtime.order[0]);
    schedule = streamColumns(runtime, device, columns);
  }
  // No block may have to wait for a second wave.
  if (schedule.steps(runtime) > steps_worth_a_launch)
    fillChip(schedule, runtime, device, residentThreads(runtime, device));
  return schedule;
}

}  // namespace fusewright
