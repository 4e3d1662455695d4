// Reductions whose results are only stored, perhaps after more elementwise ops.
#include "schedule/registry.h"
#include "schedule/tiling.h"

namespace fusewright {

OrRefusal<Schedule> scheduleReduction(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (!runtime.hasReduction())
    return Refusal{RefusalKind::NoReduction, "the segment has no reduction"};
  if (runtime.reuses_reduction)
    return Refusal{RefusalKind::ReusesReduction,
                   "a reduction's result is used along the reduced axes"};

  Schedule schedule = tileRows(runtime, device, 2 * small_block);
  AxisGroup& row = reducedGroup(schedule);

  // Split rows until half of the chip's threads are busy. That many are resident at once with up
  // to 64 registers each, so no block waits for a second wave.
  const int64_t resident =
      int64_t{device.sm_count} * device.threads_per_sm / 2 / schedule.threads();
  const int64_t tiles = ceilDiv(runtime.points(row.axes), int64_t{row.tile()});
  // The second launch costs about as much as this many trips to DRAM, one after another.
  constexpr int64_t tiles_worth_a_launch = 4;
  if (tiles <= tiles_worth_a_launch) return schedule;
  const int64_t splits = std::clamp<int64_t>(resident / schedule.blocks(runtime), 1, tiles);
  row.splits = ceilDiv(tiles, ceilDiv(tiles, splits));
  return schedule;
}

}  // namespace fusewright
