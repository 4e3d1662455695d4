// Schedules for reductions and scans that read each row once, in a loop along it.
#include "schedule/registers.h"
#include "schedule/rows.h"

namespace fusewright {
namespace {

// With fewer vectors at each step, the loop's own instructions and its wait for memory dominate.
constexpr int min_loop_unroll = 4;

/// Gives a row of `vectors` enough threads for each to take `unroll` of them, within the bounds.
AxisGroup withThreads(AxisGroup row, int64_t vectors, int unroll, int64_t least_threads,
                      int max_threads) {
  const int64_t threads = std::max(ceilDiv(vectors, int64_t{unroll}), least_threads);
  row.threads = powerOfTwoFor(threads, max_threads);
  row.unroll = static_cast<int>(std::min<int64_t>(unroll, ceilDiv(vectors, int64_t{row.threads})));
  return row;
}

/// Neighbouring threads take neighbouring vectors of a row, and short rows share a block.
Schedule streamInnerRows(const RuntimeInfo& runtime, const DeviceInfo& device) {
  Schedule schedule = startSchedule(runtime, runtime.rowAxes(), /*may_skew=*/true);
  AxisGroup& row = schedule.groups[0];
  row.looped = true;
  AxisGroup rows{.axes = runtime.axesIn(~runtime.reduced)};
  const int64_t vectors = vectorsOf(schedule, row, runtime);
  const int64_t row_count = runtime.points(rows.axes);
  const int max_threads = std::min(2 * small_block, device.max_threads_per_block);

  // With few rows, latency counts and not bandwidth: use every thread that has something to load.
  const int64_t free_threads = int64_t{device.sm_count} * small_block * 2 / row_count;
  // A scan has a round of shuffles for each of a thread's vectors, so it prefers a whole warp.
  const int64_t row_threads =
      runtime.hasScan() && vectors > warp_size ? warp_size : leastRowThreads(schedule);
  const int64_t least_threads = std::min(vectors, std::max(free_threads, row_threads));
  // Threads have no load in flight while they reduce, so count on only a quarter of them.
  const int in_flight = vectorsInFlight(runtime, device, row.vector, device.threads_per_sm / 4);
  const int unroll = std::max(min_loop_unroll, in_flight);
  row = withThreads(row, vectors, unroll, least_threads, max_threads);

  const AxisGroup deeper =
      withThreads(row, vectors, max_vectors_in_flight, least_threads, max_threads);
  const int64_t deeper_steps = schedule.spans(deeper, runtime);
  // A masked vector holds registers and loads nothing, so a tile that fits the row more tightly is
  // worth more vectors for each thread.
  const bool fits_better = deeper_steps == 1 && deeper.tile() < row.tile();
  // No load is in flight while a scan passes its carry on, so a long scan wants few steps.
  const bool is_long_scan = runtime.hasScan() && deeper_steps > 2;
  if (fits_better || is_long_scan) row = deeper;

  rows.threads = std::max(1, small_block / row.threads);
  // A thread that has too little to load from one row takes several.
  if (row_count >= int64_t{device.sm_count} * device.threads_per_sm)
    rows.unroll = std::max(1, unroll / 2 / row.unroll);
  schedule.groups.push_back(rows);
  return schedule;
}

/// How many threads of a block lie side by side across the rows of an outer reduction.
int chooseColumnThreads(int64_t vectors, int least_threads, const RuntimeInfo& runtime,
                        const DeviceInfo& device) {
  // Small work is spread over more SMs, down to one 32-byte sector of each row for a block.
  const bool is_small = runtime.bytes < device.l2_bytes / 2;
  const int64_t wanted = is_small ? std::max<int64_t>(vectors / device.sm_count, 2) : warp_size;
  int threads = powerOfTwoFor(vectors, std::max(least_threads, powerOfTwoFor(wanted, warp_size)));
  // Narrower blocks may fill the chip without splitting the rows. That saves a launch, and for a
  // scan a second read. A reduction needs close to the four blocks that fit each SM.
  const int64_t enough_blocks = runtime.hasScan() ? device.sm_count : device.sm_count * 15 / 4;
  for (const int narrow : {16, 8}) {
    const bool has_too_few_blocks = vectors < enough_blocks * threads;
    if (has_too_few_blocks && vectors >= enough_blocks * narrow && narrow >= least_threads)
      threads = narrow;
  }
  return threads;
}

/// Completes an outer reduction's two groups, for a thread that loads `unroll` vectors at a time.
Schedule withColumnTile(Schedule schedule, int unroll, const RuntimeInfo& runtime,
                        const DeviceInfo& device) {
  AxisGroup& across = schedule.groups[0];
  AxisGroup& along = schedule.groups[1];
  const int64_t length = runtime.points(along.axes);
  const int block_threads = std::min(2 * small_block, device.max_threads_per_block);
  // The threads that short rows cannot use go across the rows.
  const int useful_threads = powerOfTwoFor(ceilDiv(length, int64_t{unroll}), block_threads);
  across.threads = chooseColumnThreads(vectorsOf(schedule, across, runtime),
                                       block_threads / useful_threads, runtime, device);
  along.threads = block_threads / across.threads;
  along.unroll =
      static_cast<int>(std::min<int64_t>(unroll, ceilDiv(length, int64_t{along.threads})));
  return schedule;
}

/// Unrolls as far as helps, if an SM then still has registers for enough blocks.
Schedule unrollColumns(const Schedule& start, const RuntimeInfo& runtime,
                       const DeviceInfo& device) {
  Schedule shallow = withColumnTile(start, min_loop_unroll, runtime, device);
  // A thread has loads in flight for about half of its time.
  const int loading_threads = threadsInOneWave(estimateRegisters(shallow, runtime), device) / 2;
  int unroll = vectorsInFlight(runtime, device, start.groups[0].vector, loading_threads);
  // Merging the states of a variance or a softmax is costly, so those want large batches.
  if (llvm::any_of(runtime.reductions, std::mem_fn(&ReductionInfo::surveys)))
    unroll = max_vectors_in_flight;
  // As for inner rows, a tile that fits a short row more tightly is worth more vectors a thread.
  const Schedule deepest = withColumnTile(start, max_vectors_in_flight, runtime, device);
  if (deepest.steps(runtime) == 1 && deepest.groups[1].tile() < shallow.groups[1].tile())
    unroll = max_vectors_in_flight;
  if (unroll <= min_loop_unroll) return shallow;

  Schedule deep = withColumnTile(start, unroll, runtime, device);
  // A scan has no load in flight while it passes its carry on, so few steps count for more there.
  const int wanted_blocks = runtime.hasScan() ? 1 : 3;
  const int budget = registerBudget(wanted_blocks * deep.threads(), device);
  return estimateRegisters(deep, runtime) <= budget ? deep : shallow;
}

}  // namespace

bool hasInnerRows(const RuntimeInfo& runtime) {
  return runtime.order.empty() || runtime.isReduced(runtime.order[0]);
}

bool hasInterleavedRows(const RuntimeInfo& runtime, const DeviceInfo& device) {
  // DRAM reaches full speed with runs of 128 bytes, which is this many 16-bit elements.
  constexpr int64_t full_run = 64;
  const AxisList& order = runtime.order;
  if (order.size() < 3 || !runtime.isReduced(order[0]) || runtime.isReduced(order[1])) return false;
  const int64_t run = runtime.extents[order[0]];
  const int64_t runs_in_row = runtime.points(runtime.rowAxes()) / run;
  return run < full_run / 2 && runs_in_row >= full_run && runtime.bytes > device.l2_bytes / 16;
}

Schedule streamColumns(const RuntimeInfo& runtime, const DeviceInfo& device,
                       const AxisList& columns) {
  AxisGroup along{.axes = runtime.rowAxes(), .looped = true};
  llvm::erase_if(along.axes, [&](int axis) { return llvm::is_contained(columns, axis); });
  Schedule start = startSchedule(runtime, columns, /*may_skew=*/false);
  start.groups.push_back(along);

  // Each lane of a vector has its own states, which must leave registers for the loads.
  int& vector = start.groups[0].vector;
  const int budget = registerBudget(saturating_sm_threads, device);
  if (vector > 1 && estimateRegisters(start, runtime) > budget) vector /= 2;
  for (;; vector /= 2) {
    Schedule schedule = unrollColumns(start, runtime, device);
    // The states of all lanes pass through shared memory when the warps merge them.
    if (vector == 1 || sharedBytes(schedule, runtime) <= device.shared_bytes_per_block)
      return schedule;
  }
}

Schedule streamRows(const RuntimeInfo& runtime, const DeviceInfo& device) {
  Schedule schedule = hasInnerRows(runtime)
                          ? streamInnerRows(runtime, device)
                          : streamColumns(runtime, device, runtime.axesIn(~runtime.reduced));
  schedule.in_stretches = runtime.hasScan();
  return schedule;
}

}  // namespace fusewright
