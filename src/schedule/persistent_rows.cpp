// A persistent kernel for reductions both along and across the rows. One wave of blocks loops over
// the rows. Each block stores its sums across the rows, and a second launch adds those up.
#include <bit>

#include "schedule/registers.h"
#include "schedule/row_placer.h"

namespace fusewright {
namespace {

// Each thread stores a partial sum for each of its columns, which the second launch must read.
constexpr int preferred_thread_columns = 8;

/// Appends the looped group of the rows to a schedule whose row is complete.
Schedule withRowLoop(Schedule schedule, const RuntimeInfo& runtime) {
  addRows(schedule, runtime, schedule.cluster() > 1 ? small_block : 2 * small_block);
  AxisGroup& rows = schedule.groups.back();
  rows.looped = true;
  // If no result is needed along the row, a thread goes straight on to a second one.
  rows.unroll = runtime.reusesReduction() ? 1 : 2;
  return schedule;
}

/// The threads that each SM runs. A launch bound holds ptxas to this occupancy.
int residentThreads(const Schedule& schedule, const RuntimeInfo& runtime,
                    const DeviceInfo& device) {
  int registers = estimateRegisters(schedule, runtime);
  // Without vectors, ptxas can save a few registers at no cost by issuing some loads later.
  if (schedule.groups[0].vector == 1) registers -= registers % register_granularity;
  return threadsInOneWave(registers, device);
}

/// Gives each thread as much of the row as leaves an SM enough threads to keep DRAM busy. A row
/// that is too long for that halves the occupancy. A block stalls at each row's reduction, so a
/// cluster of small blocks is better than one large block: the SM then has others to run.
void spreadPersistentRow(Schedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device) {
  const size_t row = schedule.groups.size() - 1;
  // The row has no threads yet, so it is not known how many rows will share a block.
  Schedule looping = withRowLoop(schedule, runtime);
  looping.groups.back().threads = 1;
  const auto unroll_for = [&](int resident_threads) {
    return largestUnroll(looping, row, registerBudget(resident_threads, device), runtime);
  };
  const int64_t least_threads = schedule.groups[0].vector > 1 ? 1 : leastRowThreads(schedule);
  const auto fits = [&](int unroll, int block_threads, int cluster) {
    return spreadRow(schedule, {unroll, block_threads, cluster, least_threads}, runtime, device);
  };

  const int light_unroll = unroll_for(saturating_sm_threads);
  if (!runtime.reusesReduction()) {
    // No result is needed along the row, so the grid can cover whatever one block does not.
    const int few_columns = std::max(1, preferred_thread_columns / schedule.groups[0].vector);
    fits(std::min(light_unroll, few_columns), 2 * small_block, 1);
    return;
  }
  if (fits(light_unroll, 2 * small_block, 1)) return;
  if (fits(light_unroll, small_block, 4)) return;

  // Rounding down leaves a thread some registers to spare, as a rule enough for a second row.
  const int max_unroll = unroll_for(saturating_sm_threads / 2);
  const auto heavy_unroll = static_cast<int>(std::bit_floor<unsigned>(max_unroll));
  for (int threads = small_block; threads <= 4 * small_block; threads *= 2) {
    if (fits(heavy_unroll, threads, portable_cluster_size)) return;
  }
}

/// Whether a thread should take two rows at each step of the loop.
bool wantsSecondRow(const Schedule& schedule, const RuntimeInfo& runtime,
                    const DeviceInfo& device) {
  // It makes up for threads that have little to load, or that a large cluster holds up.
  const AxisGroup& row = schedule.groups[schedule.groups.size() - 2];
  const bool loads_little = row.unroll * schedule.groups[0].vector <= 4;
  const bool is_mostly_masked = runtime.points(row.axes) * 4 < row.span() * 3;
  const bool has_large_cluster = row.threads * row.cluster > 8 * small_block;
  if (!loads_little && !is_mostly_masked && !has_large_cluster) return false;

  Schedule doubled = schedule;
  doubled.groups.back().unroll = 2;
  const auto occupancy = [&](const Schedule& candidate) {
    return threadsInOneWave(estimateRegisters(candidate, runtime), device);
  };
  return occupancy(doubled) == occupancy(schedule);
}

}  // namespace

bool reducesColumns(const RuntimeInfo& runtime) {
  const auto is_across_rows = [&](const ReductionInfo& reduction) {
    return (reduction.along & ~runtime.reduced) != 0 && (reduction.axes & runtime.reduced) != 0;
  };
  return hasInnerRows(runtime) && llvm::any_of(runtime.reductions, is_across_rows);
}

Schedule persistentRows(const RuntimeInfo& runtime, const DeviceInfo& device) {
  Schedule schedule = startInnerRow(runtime, /*may_skew=*/false);
  spreadPersistentRow(schedule, runtime, device);
  schedule = withRowLoop(schedule, runtime);
  if (wantsSecondRow(schedule, runtime, device)) schedule.groups.back().unroll = 2;
  // The rows of a block merge their sums of columns through shared memory, which limits their
  // number.
  for (int& rows = schedule.groups.back().threads; rows > 1; rows /= 2) {
    if (sharedBytes(schedule, runtime) <= device.shared_bytes_per_block) break;
  }
  // Without vectors, the prefetches would double the instructions that touch memory.
  schedule.prefetches = schedule.groups[0].vector > 1;

  const int threads = residentThreads(schedule, runtime, device);
  schedule.resident = std::max(1, threads / schedule.threads());
  fillChip(schedule, runtime, device, threads);
  return schedule;
}

}  // namespace fusewright
