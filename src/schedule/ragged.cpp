// A thread has a vector of *columns*, which share the length of their run, and loops along that
// run. It has only one run, so its loop can end where the run does.
#include "schedule/ragged.h"

#include "schedule/cpu_tiles.h"
#include "schedule/tiling.h"

namespace fusewright {
namespace {

// Each step waits for an index and then for a row, so several rows must be in flight.
constexpr int ragged_rows_in_flight = 4;

}  // namespace

OrRefusal<Schedule> scheduleRagged(const RuntimeInfo& runtime, const DeviceInfo& device) {
  const ReductionInfo& reduction = runtime.reductions.front();
  const AxisList columns = runtime.axesIn(~reduction.length_axes & ~reduction.along);
  AxisGroup run{.axes = runtime.axesIn(reduction.along), .looped = true};
  AxisGroup runs{.axes = runtime.axesIn(reduction.length_axes)};
  if (device.isCpu()) {
    AxisGroup row{.axes = columns, .vector = cpuVector(runtime, device, columns)};
    tileGroup(row, runtime, cpu_tile_points);
    return Schedule{.groups = {row, run, runs}};
  }

  Schedule schedule = startSchedule(runtime, columns, /*may_skew=*/false);
  AxisGroup& row = schedule.groups[0];
  row.threads = powerOfTwoFor(vectorsOf(schedule, row, runtime), small_block);
  const int64_t longest = runtime.points(run.axes);
  run.unroll = powerOfTwoFor(longest, ragged_rows_in_flight);
  // Too few runs to fill the chip are each shared by several threads, which changes their order.
  const int64_t threads = runtime.points(runs.axes) * vectorsOf(schedule, row, runtime);
  while (!device.batch_invariant && run.tile() < longest &&
         row.threads * run.threads < 2 * small_block &&
         threads * run.threads < int64_t{device.sm_count} * saturating_sm_threads)
    run.threads *= 2;
  runs.threads = std::max(small_block / (row.threads * run.threads), 1);
  schedule.groups.append({run, runs});
  return schedule;
}

}  // namespace fusewright
