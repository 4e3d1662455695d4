// Schedules kernels whose large accesses are contiguous along different axes. Those of the minority
// are staged: they are transposed through a tile in shared memory.
#include "schedule/cpu_tiles.h"
#include "schedule/registry.h"
#include "schedule/tiling.h"

namespace fusewright {
namespace {

// DRAM reaches full speed with runs of this length.
constexpr int run_bytes = 128;

// With a shorter side, a warp's direct accesses already use most of each sector that they touch.
constexpr int64_t min_side = 8;

/// The accesses that are contiguous along another axis than the innermost, if they can be staged.
llvm::SmallVector<const AccessInfo*, 4> findTransposed(const RuntimeInfo& runtime) {
  llvm::SmallVector<const AccessInfo*, 4> found;
  for (const AccessInfo& access : runtime.accesses) {
    if (!runtime.isLarge(access) || access.inner_axis < 0) continue;
    if (access.inner_axis == runtime.order[0] || (access.axes & bit(runtime.order[0])) == 0)
      continue;
    if (!canStage(access, runtime, bit(access.inner_axis))) continue;
    if (found.empty() || found[0]->inner_axis == access.inner_axis) found.push_back(&access);
  }
  return found;
}

Schedule gpuTiles(const RuntimeInfo& runtime, const DeviceInfo& device, const AccessInfo& first) {
  AxisGroup direct{.axes = {runtime.order[0]}};
  AxisGroup staged{.axes = {first.inner_axis}};
  AxisGroup rest{.axes = runtime.axesIn(~(direct.axisSet() | staged.axisSet()))};
  // A warp covers one run on the direct side; the tile is one run long on the staged side.
  direct.vector = startSchedule(runtime, direct.axes, false).groups[0].vector;
  const int64_t vectors = ceilDiv(runtime.points(direct.axes), int64_t{direct.vector});
  const int thread_bytes = direct.vector * first.element_bytes;
  direct.threads =
      powerOfTwoFor(std::min<int64_t>(vectors, std::max(8, run_bytes / thread_bytes)), warp_size);
  // Misaligned runs waste a sector at each end, so they are longer.
  if (direct.vector == 1)
    direct.unroll = powerOfTwoFor(vectors / direct.threads,
                                  std::max(1, 2 * run_bytes / (direct.threads * thread_bytes)));
  const int threads = std::min(2 * small_block, device.max_threads_per_block);
  const int length = powerOfTwoFor(runtime.points(staged.axes),
                                   std::max(warp_size, run_bytes / first.element_bytes));
  staged.threads = std::min(length, threads / direct.threads);
  staged.unroll = length / staged.threads;
  rest.threads = threads / direct.threads / staged.threads;
  return {.groups = {direct, staged, rest}, .staged_group = 1};
}

}  // namespace

OrRefusal<Schedule> scheduleTranspose(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (runtime.hasScan()) return Refusal{RefusalKind::HasScan, "the segment has a scan"};
  if (runtime.reusesReduction())
    return Refusal{RefusalKind::ReusesReduction,
                   "a reduction's result is used along the reduced axes"};
  const auto transposed = findTransposed(runtime);
  if (transposed.empty())
    return Refusal{RefusalKind::NothingTransposed, "all large accesses share their innermost axis"};

  const AccessInfo& first = *transposed[0];
  if (const int64_t side =
          std::min(runtime.extents[runtime.order[0]], runtime.extents[first.inner_axis]);
      side < min_side)
    return Refusal{RefusalKind::NothingTransposed,
                   fmt::format("a side of {} is too short for tiles", side)};

  Schedule schedule = device.isCpu() ? cpuTranspose(runtime, device, first.inner_axis)
                                     : gpuTiles(runtime, device, first);
  for (const AccessInfo* access : transposed) schedule.staged.push_back(access->operation);
  if (partialBytes(schedule, runtime) * 8 > runtime.bytes)
    return Refusal{RefusalKind::HasReduction, "its tiles would leave too many partial results"};
  return schedule;
}

}  // namespace fusewright
