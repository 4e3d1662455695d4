// Schedules for normalizations, which keep each row on the chip between reducing and scaling it.
#include "schedule/row_placer.h"

namespace fusewright {
namespace {

// L1 keeps weights up to this size beside the rows that stream through it.
constexpr int64_t cached_weight_bytes = int64_t{128} * 1024;

// A row takes a cluster only if a block of this many threads cannot hold it.
constexpr int medium_block = 2 * small_block;

/// With fewer rows than SMs, latency counts and not bandwidth, so each thread gets as little of the
/// row as is possible. One large block is quicker than a cluster, which has to exchange its states.
bool spreadFewRows(RowPlacer& placer, int64_t rows, const DeviceInfo& device) {
  const int cluster = powerOfTwoFor(device.sm_count / rows / 2 + 1, device.max_cluster);
  const int least = placer.unrollForBytes(max_access_bytes);
  const int half = placer.unrollForBytes(saturating_thread_bytes / 2);
  const int full = placer.unrollForBytes(saturating_thread_bytes);
  for (const int unroll : {least, half}) {
    if (placer.tryRegisters({.unroll = unroll, .block_threads = 8 * small_block})) return true;
  }
  for (const int unroll : {half, full}) {
    const RowLimits limits{.unroll = unroll, .block_threads = 4 * small_block, .cluster = cluster};
    if (placer.tryRegisters(limits)) return true;
  }
  return false;
}

/// Takes the smallest blocks that can hold the row, since an SM then has other blocks to run while
/// one waits for its cluster. At each size, registers come before shared memory.
void holdLongRow(RowPlacer& placer, bool has_costly_weights, const DeviceInfo& device) {
  const auto try_shared = [&](int threads) {
    return placer.tryShared(threads, saturating_sm_threads / threads);
  };
  // A loop has only one step's weights in registers, which leaves room for more blocks.
  if (has_costly_weights && try_shared(medium_block)) return;

  const int unroll = placer.unrollForBytes(max_thread_bytes);
  const auto try_registers = [&](int threads, int cluster) {
    const RowLimits limits{.unroll = unroll, .block_threads = threads, .cluster = cluster};
    // With only one block on an SM, loads and stores would not overlap.
    return placer.tryRegisters(limits, /*resident_blocks=*/2);
  };
  if (try_registers(medium_block, 1) || try_registers(small_block, portable_cluster_size)) return;
  for (int threads = medium_block; threads <= saturating_sm_threads; threads *= 2) {
    if (try_registers(threads, device.max_cluster) || try_shared(threads)) return;
  }
  placer.readAgain();
}

/// A skew aligns the row but misaligns the weights, whose covers take twice the registers. Single
/// elements are then better, as long as one block can hold the row that way.
void dropCostlySkew(Schedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (schedule.skewed_for < 0 || weightBytes(runtime) == 0) return;
  Schedule scalar = schedule;
  scalar.skewed_for = -1;
  scalar.groups[0].vector = 1;
  Schedule trial = scalar;
  RowPlacer placer(trial, runtime, device);
  const RowLimits limits{.unroll = placer.unrollForBytes(max_thread_bytes),
                         .block_threads = medium_block};
  if (placer.tryRegisters(limits, /*resident_blocks=*/2)) schedule = scalar;
}

Schedule holdInnerRows(const RuntimeInfo& runtime, const DeviceInfo& device) {
  const bool all_along_row = llvm::all_of(runtime.reductions, [&](const ReductionInfo& reduction) {
    return (runtime.reduced & ~reduction.along) == 0;
  });
  Schedule schedule = startInnerRow(runtime, /*may_skew=*/all_along_row);
  dropCostlySkew(schedule, runtime, device);
  const int64_t rows = runtime.points(runtime.axesIn(~runtime.reduced));
  const int64_t length = runtime.points(runtime.rowAxes());
  const bool is_nested = schedule.groups.size() > 1;

  // Each row can have this many threads before there is more than one block for each SM.
  const int64_t free_threads = int64_t{device.sm_count} * medium_block / rows;
  // A tiny kernel takes as long as one thread's instructions do, so it gets shorter vectors.
  const int64_t free_lanes = std::min<int64_t>(free_threads, warp_size);
  if (int& vector = schedule.groups[0].vector;
      !is_nested && vector > 4 && length <= vector / 2 * free_lanes)
    vector /= 2;

  RowPlacer placer(schedule, runtime, device);
  const int64_t coalescing_threads = is_nested ? 1 : leastRowThreads(schedule);
  const RowLimits short_row{
      .unroll = placer.unrollForBytes(saturating_thread_bytes),
      .block_threads = medium_block,
      .least_threads = std::max(free_threads / schedule.threads(), coalescing_threads)};
  const int64_t weight_bytes = length * weightBytes(runtime);
  const bool has_misaligned_weights = weight_bytes > 0 && schedule.skewed_for >= 0;
  const bool is_spread = rows <= device.sm_count && spreadFewRows(placer, rows, device);
  if (!is_spread && !placer.tryRegisters(short_row))
    holdLongRow(placer, has_misaligned_weights || weight_bytes > cached_weight_bytes, device);

  const bool loops = schedule.looped() != nullptr;
  schedule.loads_early = loops ? !has_misaligned_weights : !schedule.packs;
  const int thread_elements = schedule.groups.back().unroll * schedule.groups[0].vector;
  addRows(schedule, runtime, small_block);
  // One vector for each thread leaves too few loads in flight, so a thread takes two rows.
  if (thread_elements <= 8 && rows >= int64_t{device.sm_count} * device.threads_per_sm)
    schedule.groups.back().unroll = 2;
  return schedule;
}

/// Neighbouring threads take neighbouring rows. A block takes as many rows as it can hold whole,
/// but no fewer than fill a cache line.
Schedule holdOuterRows(const RuntimeInfo& runtime, const DeviceInfo& device) {
  Schedule start = startSchedule(runtime, runtime.axesIn(~runtime.reduced), /*may_skew=*/false);
  const auto groups = rowGroups(runtime);
  for (const AxisList& axes : llvm::drop_end(groups))
    start.groups.push_back(
        {.axes = axes, .unroll = static_cast<int>(std::min<int64_t>(runtime.points(axes), 8))});
  start.groups.push_back({.axes = groups.back()});
  const int row_threads =
      powerOfTwoFor(ceilDiv(runtime.points(groups.back()), int64_t{4}), small_block);
  const int widest = powerOfTwoFor(vectorsOf(start, start.groups[0], runtime),
                                   std::max(warp_size, small_block / row_threads));
  const int narrowest = std::min(widest, start.groups[0].vector > 1 ? 8 : warp_size);

  Schedule schedule;
  // The width of a block is its number of threads across the rows.
  const auto try_widths = [&](llvm::function_ref<bool(RowPlacer&, int)> attempt) {
    for (int width = widest; width >= narrowest; width /= 2) {
      schedule = start;
      schedule.groups[0].threads = width;
      RowPlacer placer(schedule, runtime, device);
      if (attempt(placer, width)) return true;
    }
    return false;
  };
  const auto in_registers = [](int cluster) {
    return [cluster](RowPlacer& placer, int width) {
      return placer.tryRegisters({.unroll = placer.unrollForBytes(max_thread_bytes),
                                  .block_threads = medium_block,
                                  .cluster = cluster,
                                  .least_threads = small_block / width});
    };
  };
  // With fewer resident blocks, loads and stores would not overlap, and reading twice is quicker.
  const auto in_shared = [](RowPlacer& placer, int) {
    return placer.tryShared(medium_block, /*resident_blocks=*/3);
  };
  if (!try_widths(in_registers(1)) && !try_widths(in_registers(portable_cluster_size)) &&
      !try_widths(in_shared))
    return streamRows(runtime, device);
  // A block has at least one warp.
  schedule.groups.back().threads *= std::max(1, warp_size / schedule.threads());
  return schedule;
}

}  // namespace

Schedule holdRows(const RuntimeInfo& runtime, const DeviceInfo& device) {
  return hasInnerRows(runtime) ? holdInnerRows(runtime, device) : holdOuterRows(runtime, device);
}

}  // namespace fusewright
