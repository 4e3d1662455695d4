// Schedules reductions whose results are only stored, perhaps after more elementwise ops.
#include "schedule/cpu_tiles.h"
#include "schedule/register_tiles.h"
#include "schedule/registers.h"
#include "schedule/registry.h"
#include "schedule/rows.h"

namespace fusewright {
namespace {

/// How many threads of a split reduction each SM should run.
int splitThreads(const Schedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device) {
  const int threads = threadsInOneWave(estimateRegisters(schedule, runtime), device);
  const bool is_outer = !schedule.groups[0].looped;
  if (!is_outer) return threads;
  // Each block leaves a partial state for each of its columns. Those of a variance or a softmax are
  // costly to merge, so there are fewer blocks.
  if (llvm::any_of(runtime.reductions, std::mem_fn(&ReductionInfo::surveys)))
    return std::min(threads, saturating_sm_threads * 3 / 4);
  // If the kernel also stores what it reduces, half as many threads keep DRAM busy.
  const auto stores_rows = [&](const AccessInfo& access) {
    return access.is_store && (access.axes & runtime.reduced) != 0;
  };
  if (llvm::any_of(runtime.accesses, stores_rows))
    return std::min(threads, saturating_sm_threads / 2);
  return threads;
}

}  // namespace

OrRefusal<Schedule> scheduleReduction(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (runtime.hasScan()) return Refusal{RefusalKind::HasScan, "the segment has a scan"};
  if (!runtime.hasReduction())
    return Refusal{RefusalKind::NoReduction, "the segment has no reduction"};
  if (runtime.reusesReduction())
    return Refusal{RefusalKind::ReusesReduction,
                   "a reduction's result is used along the reduced axes"};
  if (device.isCpu()) return cpuRows(runtime, device);
  if (reducesColumns(runtime)) return persistentRows(runtime, device);

  Schedule schedule = streamRows(runtime, device);
  if (reducesAllPairs(runtime)) {
    schedule = tileAllPairs(runtime, device);
  } else if (hasInterleavedRows(runtime, device)) {
    // Blocks treat the innermost axis as if it were not reduced, and a second launch reduces it.
    AxisList columns = runtime.axesIn(~runtime.reduced);
    columns.insert(columns.begin(), runtime.order[0]);
    schedule = streamColumns(runtime, device, columns);
  }
  // A split reduction: long rows are shared among as many blocks as run in one wave.
  if (schedule.steps(runtime) > steps_worth_a_launch)
    fillChip(schedule, runtime, device, splitThreads(schedule, runtime, device));
  return schedule;
}

}  // namespace fusewright
