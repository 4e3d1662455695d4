// Batch invariance: the order of a reduction or a scan follows from the length of its row alone. It
// does not depend on the number of rows, on alignment, or on what else is in the kernel.
#include "schedule/cpu_tiles.h"
#include "schedule/registry.h"
#include "schedule/tiling.h"

namespace fusewright {

OrRefusal<Schedule> scheduleInvariant(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (!llvm::all_of(runtime.reductions, [&](const ReductionInfo& reduction) {
        return reduction.along == runtime.reduced;
      }))
    return Refusal{RefusalKind::DifferentReductionAxes,
                   "a batch-invariant kernel reduces in one direction"};

  AxisGroup row{.axes = runtime.rowAxes(), .looped = true};
  llvm::sort(row.axes, std::greater<>());
  AxisGroup rows{.axes = runtime.axesIn(~runtime.reduced)};
  const int64_t length = runtime.points(row.axes);
  if (device.isCpu()) {
    row.vector = powerOfTwoFor(length, device.vector_bytes / 2);
    tileGroup(row, runtime, cpu_tile_points);
  } else {
    // 16 bytes of a 16-bit type, and up to four such loads in flight for each thread.
    constexpr int64_t unroll = 4;
    row.vector = powerOfTwoFor(length / 8, 8);
    const int64_t vectors = ceilDiv(length, int64_t{row.vector});
    row.threads = powerOfTwoFor(std::max(ceilDiv(vectors, unroll), std::min<int64_t>(vectors, 8)),
                                std::min(4 * small_block, device.max_threads_per_block));
    row.unroll = static_cast<int>(std::min(unroll, ceilDiv(vectors, int64_t{row.threads})));
    rows.threads = std::max(1, small_block / row.threads);
  }
  return Schedule{.groups = {row, rows}, .in_stretches = true, .loads_early = true};
}

}  // namespace fusewright
