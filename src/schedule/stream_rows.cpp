#include "schedule/rows.h"

namespace fusewright {
namespace {

// Each loaded vector takes four registers, of the 64 that a thread has at half occupancy.
constexpr int max_unroll = 8;

// With more for its vector, a thread has no registers left to keep its loads in flight.
constexpr int max_lane_state_bytes = 64;

int stateBytes(const RuntimeInfo& runtime) {
  int bytes = 0;
  for (const ReductionInfo& reduction : runtime.reductions) bytes += reduction.state_bytes;
  return bytes;
}

bool isMisaligned(const RuntimeInfo& runtime) {
  return !hasInnerRows(runtime) &&
         startSchedule(runtime, runtime.axesIn(~runtime.reduced), true).skewed_for >= 0;
}

/// Gives a row of `vectors` its threads, and each thread `unroll` vectors or fewer.
void dealRow(AxisGroup& row, int64_t vectors, int64_t wanted_threads, int max_threads, int unroll) {
  row.threads = powerOfTwoFor(wanted_threads, max_threads);
  row.unroll = static_cast<int>(std::min<int64_t>(unroll, ceilDiv(vectors, int64_t{row.threads})));
}

/// Threads run along a row, and short rows share a block.
Schedule streamInnerRows(const RuntimeInfo& runtime, const DeviceInfo& device) {
  Schedule schedule = startSchedule(runtime, runtime.rowAxes(), true);
  AxisGroup& row = schedule.groups[0];
  row.looped = true;
  AxisGroup rows{.axes = runtime.axesIn(~runtime.reduced)};
  const int64_t vectors = vectorsOf(schedule, row, runtime);
  const int64_t row_count = runtime.points(rows.axes);
  // With few rows, latency counts and not bandwidth: use every thread that has something to load.
  const int64_t idle_threads = int64_t{device.sm_count} * small_block * 2 / row_count;
  const int max_threads = std::min(2 * small_block, device.max_threads_per_block);

  // Threads wait at the reduction with no load in flight, so count on only a quarter of them.
  const int unroll =
      std::max(4, vectorsInFlight(runtime, device, row.vector, device.threads_per_sm / 4));
  // A scan has a round of shuffles for each of a thread's vectors, whatever their number.
  const int row_threads =
      runtime.hasScan() && vectors > warp_size ? warp_size : leastRowThreads(schedule);
  const int64_t least = std::min<int64_t>(vectors, std::max<int64_t>(idle_threads, row_threads));
  dealRow(row, vectors, std::max(ceilDiv(vectors, int64_t{unroll}), least), max_threads, unroll);

  // A masked vector holds registers and loads nothing, so a tile that fits better is worth more
  // vectors for each thread.
  AxisGroup deeper = row;
  dealRow(deeper, vectors, std::max(ceilDiv(vectors, int64_t{max_unroll}), least), max_threads,
          max_unroll);
  if (schedule.spans(deeper, runtime) == 1 && deeper.tile() < row.tile()) row = deeper;
  // Nothing is in flight while a scan's block passes its carry on.
  if (runtime.hasScan() && schedule.spans(deeper, runtime) > 2) row = deeper;

  rows.threads = std::max(1, small_block / row.threads);
  if (row_count >= int64_t{device.sm_count} * device.threads_per_sm)
    rows.unroll = std::max(1, unroll / 2 / row.unroll);
  schedule.groups.push_back(rows);
  return schedule;
}

}  // namespace

bool hasInnerRows(const RuntimeInfo& runtime) {
  return runtime.order.empty() || runtime.isReduced(runtime.order[0]);
}

int residentThreads(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (hasInnerRows(runtime) && !hasShortPieces(runtime, device)) return device.threads_per_sm / 2;
  // Across rows, each lane of a vector has its own state: 128 registers a thread with several
  // operands, 80 with a state of several parts or a cover, and otherwise 64.
  if (runtime.accesses.size() > 2 && stateBytes(runtime) <= 8) return device.threads_per_sm / 4;
  return device.threads_per_sm * (stateBytes(runtime) > 4 || isMisaligned(runtime) ? 3 : 4) / 8;
}

bool hasShortPieces(const RuntimeInfo& runtime, const DeviceInfo& device) {
  // DRAM reaches full speed with runs of 128 bytes, which is this many narrow elements.
  constexpr int64_t short_run = 64;
  const AxisList& order = runtime.order;
  if (order.size() < 3 || !runtime.isReduced(order[0]) || runtime.isReduced(order[1])) return false;
  const int64_t piece = runtime.extents[order[0]];
  return piece * 2 < short_run && runtime.points(runtime.rowAxes()) / piece >= short_run &&
         runtime.bytes > device.l2_bytes / 16;
}

/// A warp takes neighbouring rows, and the warps share their length.
Schedule streamColumns(const RuntimeInfo& runtime, const DeviceInfo& device,
                       const AxisList& columns) {
  AxisGroup row{.axes = runtime.rowAxes(), .looped = true};
  llvm::erase_if(row.axes, [&](int axis) { return llvm::is_contained(columns, axis); });
  const int64_t length = runtime.points(row.axes);
  const int threads = std::min(2 * small_block, device.max_threads_per_block);
  Schedule schedule = startSchedule(runtime, columns, false);
  schedule.groups.push_back(row);
  // A thread loads for half of its time, and a cover takes twice the registers of its vector.
  const int in_flight = residentThreads(runtime, device) / (isMisaligned(runtime) ? 1 : 2);
  if (int& vector = schedule.groups[0].vector;
      vector * stateBytes(runtime) > max_lane_state_bytes && vector > 1)
    vector /= 2;
  for (AxisGroup& across = schedule.groups[0];; across.vector /= 2) {
    const int unroll = std::max(4, vectorsInFlight(runtime, device, across.vector, in_flight));
    const int least = threads / powerOfTwoFor(ceilDiv(length, int64_t{unroll}), threads);
    const int64_t vectors = vectorsOf(schedule, across, runtime);
    // Small work is spread over more SMs, down to one 32-byte sector of each row for a block.
    const int64_t spread = runtime.bytes < device.l2_bytes / 2
                               ? std::max<int64_t>(vectors / device.sm_count, 2)
                               : warp_size;
    across.threads = powerOfTwoFor(vectors, std::max<int>(least, powerOfTwoFor(spread, warp_size)));
    // Narrower blocks may fill the chip with no further launch, which for a scan reads all again.
    // A reduction needs close to the four blocks that fit each SM.
    const int64_t enough = runtime.hasScan() ? device.sm_count : device.sm_count * 15 / 4;
    for (const int narrow : {16, 8}) {
      if (vectors < enough * across.threads && vectors >= enough * narrow && narrow >= least)
        across.threads = narrow;
    }
    AxisGroup& down = schedule.groups[1];
    down.threads = threads / across.threads;
    down.unroll =
        static_cast<int>(std::min<int64_t>(unroll, ceilDiv(length, int64_t{down.threads})));
    // Each lane of the vector has states of its own, which all pass through shared memory.
    if (across.vector == 1 || sharedBytes(schedule, runtime) <= device.shared_bytes_per_block)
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
