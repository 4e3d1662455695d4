// Reductions whose results the kernel uses again, with each row in one block.
#include "schedule/registry.h"
#include "schedule/tiling.h"

namespace fusewright {

OrRefusal<Schedule> scheduleNormalization(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (!runtime.hasReduction())
    return Refusal{RefusalKind::NoReduction, "the segment has no reduction"};
  if (!runtime.reuses_reduction)
    return Refusal{RefusalKind::NoReuse, "no reduction's result is used along the reduced axes"};

  // Two such blocks fit an SM with 64 registers for each thread, so one loads while one reduces.
  Schedule schedule = tileRows(runtime, device, 4 * small_block);
  const AxisGroup& row = reducedGroup(schedule);

  // A row that does not fit the registers is read again. With few blocks, separate kernels that
  // spread each row over the chip are faster, unless the rows are so short that launches dominate.
  constexpr int64_t tiles_worth_the_launches = 4;
  const int64_t tiles = ceilDiv(runtime.points(row.axes), int64_t{row.tile()});
  const int64_t blocks = schedule.blocks(runtime);
  if (tiles > tiles_worth_the_launches && blocks < device.sm_count) {
    return Refusal{
        RefusalKind::TooFewBlocks,
        fmt::format("rows of {} elements do not fit one block, and {} blocks would leave SMs idle",
                    runtime.points(row.axes), blocks)};
  }
  return schedule;
}

}  // namespace fusewright
