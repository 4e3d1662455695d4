// A sort needs all of its row at once, so one tile covers the row. On a GPU each thread holds
// neighbouring keys as one long vector, since most stages of a sorting network then stay inside a
// thread. On a CPU the row is an array.
#include "schedule/sort.h"

#include "schedule/cpu_tiles.h"
#include "schedule/rules.h"
#include "schedule/tiling.h"

namespace fusewright {
namespace {

constexpr int max_keys_per_thread = 16;
constexpr int least_keys_per_thread = 4;
constexpr int max_sorting_threads = 512;

AxisList sortedAxes(const RuntimeInfo& runtime, Dependencies along) {
  AxisList axes = runtime.axesIn(along);
  llvm::sort(axes, std::greater<>());
  return axes;
}

void coverRowOnGpu(Schedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device) {
  AxisGroup& row = schedule.groups[0];
  AxisGroup& rows = schedule.groups[1];
  const int64_t length = runtime.points(row.axes);
  row.vector = powerOfTwoFor(length, max_keys_per_thread);
  row.threads = powerOfTwoFor(ceilDiv(length, int64_t{row.vector}), 1 << 30);
  // While SMs are idle, more threads with fewer keys each finish sooner.
  const auto leaves_sms_idle = [&] {
    return runtime.points(rows.axes) * row.threads < int64_t{device.sm_count} * 2 * small_block;
  };
  const int most_threads = std::min(max_sorting_threads, device.max_threads_per_block);
  while (row.vector > least_keys_per_thread && row.threads < most_threads && leaves_sms_idle()) {
    row.vector /= 2;
    row.threads *= 2;
  }
  rows.threads = std::max(small_block / row.threads, 1);
}

}  // namespace

OrRefusal<Schedule> scheduleSort(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (llvm::any_of(runtime.reductions,
                   [&](const ReductionInfo& other) { return other.along != runtime.reduced; }))
    return Refusal{RefusalKind::DifferentReductionAxes,
                   "a reduction does not run along the sorted rows"};
  if (device.batch_invariant && runtime.dependsOnOrder())
    return Refusal{RefusalKind::HasReduction, "a batch-invariant reduction cannot join a sort"};

  // A scan wants a loop along its row, which here has one step.
  const AxisGroup row{.axes = sortedAxes(runtime, runtime.reduced), .looped = runtime.hasScan()};
  Schedule schedule{.groups = {row, {.axes = runtime.axesIn(~runtime.reduced)}},
                    .in_stretches = true};
  if (device.isCpu()) {
    schedule.groups[0].vector = cpuVector(runtime, device, row.axes);
    tileGroup(schedule.groups[0], runtime, std::numeric_limits<int>::max());
  } else {
    coverRowOnGpu(schedule, runtime, device);
  }
  return schedule;
}

std::optional<std::string> whySortInvalid(const ReductionInfo& sort, const Schedule& schedule,
                                          const RuntimeInfo& runtime) {
  const AxisGroup& row = schedule.groups[0];
  return firstBroken({
      {row.axes == sortedAxes(runtime, sort.along) && row.vector > 1,
       "the vector must run along a sorted row, in order"},
      {row.tile() >= runtime.points(row.axes) && row.cluster == 1 && schedule.skewed_for < 0,
       "one tile must hold a sorted row"},
      {row.run == 1 && (row.unroll == 1 || schedule.isForCpu()),
       "a GPU's thread must hold its share of a sorted row as one vector"},
  });
}

}  // namespace fusewright
