#include "schedule/tiling.h"

#include "llvm/Support/MathExtras.h"

namespace fusewright {
namespace {

// Under load, DRAM takes roughly this long to answer; only other loads in flight hide the wait.
constexpr int64_t dram_latency_ns = 1300;

// Where a thread needs two instructions for its vector, each covers half of every 32-byte sector.
// L1 serves the second load from the first, but L2 would have to merge two partial stores.
constexpr int max_loaded_bytes = 2 * max_access_bytes;

// Each loaded vector takes four registers, of the 64 that a thread has at half occupancy.
constexpr int max_unroll = 8;

// Another launch costs about as much as this many trips to DRAM, one after another.
constexpr int64_t tiles_worth_a_launch = 4;

int64_t tilesInRow(const Schedule& schedule, const RuntimeInfo& runtime) {
  return ceilDiv(runtime.points(schedule.row().axes), int64_t{schedule.row().tile()});
}

/// For each point of the space.
int64_t largeLoadBytes(const RuntimeInfo& runtime) {
  int64_t bytes = 0;
  for (const AccessInfo& access : runtime.accesses) {
    if (runtime.isLarge(access) && !access.is_store) bytes += access.element_bytes;
  }
  return std::max<int64_t>(bytes, 1);
}

/// Gives a row of `vectors` its threads, and each thread `unroll` vectors or fewer.
void dealRow(AxisGroup& row, int64_t vectors, int64_t wanted_threads, int max_threads, int unroll) {
  row.threads = powerOfTwoFor(wanted_threads, max_threads);
  row.unroll = static_cast<int>(std::min<int64_t>(unroll, ceilDiv(vectors, int64_t{row.threads})));
}

/// Rows that are contiguous in memory: threads run along a row, and short rows share a block.
Schedule tileInnerRows(const RuntimeInfo& runtime, const DeviceInfo& device, int row_threads) {
  AxisGroup row{.axes = runtime.rowAxes(), .reduced = true};
  AxisGroup rows{.axes = runtime.axesIn(~runtime.reduced)};
  row.vector = chooseVector(runtime, row.axes);
  const int64_t vectors = ceilDiv(runtime.points(row.axes), int64_t{row.vector});
  const int64_t row_count = runtime.points(rows.axes);
  const int max_threads = std::min(row_threads, device.max_threads_per_block);

  // Threads wait at the reduction with no load in flight, so count on only a quarter of them.
  const int unroll =
      std::max(4, vectorsInFlight(runtime, device, row.vector, device.threads_per_sm / 4));
  // With few rows, latency counts and not bandwidth: use every thread that has something to load.
  const int64_t idle_threads = int64_t{device.sm_count} * small_block * 2 / row_count;
  // Two 32-byte sectors of each row for each instruction, or DRAM is read in scraps.
  const int64_t least =
      std::min<int64_t>(vectors, std::max<int64_t>(idle_threads, row.vector > 1 ? 4 : 16));
  dealRow(row, vectors, std::max(ceilDiv(vectors, int64_t{unroll}), least), max_threads, unroll);

  // A masked vector holds registers and loads nothing, and a row that fits one tile is read once.
  // Either is worth more vectors for each thread, while few tensors compete for its registers.
  if (largeLoadBytes(runtime) * row.vector <= max_loaded_bytes) {
    AxisGroup deeper = row;
    dealRow(deeper, vectors, std::max(ceilDiv(vectors, int64_t{max_unroll}), least), max_threads,
            max_unroll);
    const auto holds_row = [&](const AxisGroup& group) {
      return group.tile() >= vectors * row.vector;
    };
    if (holds_row(deeper) && (deeper.tile() < row.tile() || !holds_row(row))) row = deeper;
  }

  rows.threads = std::max(1, small_block / row.threads);
  if (row_count >= int64_t{device.sm_count} * device.threads_per_sm)
    rows.unroll = std::max(1, unroll / 2 / row.unroll);
  return {.groups = {row, rows}};
}

/// Rows that run across memory: a warp takes neighbouring rows, and the warps share their length.
Schedule tileOuterRows(const RuntimeInfo& runtime, const DeviceInfo& device) {
  AxisGroup rows{.axes = runtime.axesIn(~runtime.reduced)};
  AxisGroup row{.axes = runtime.rowAxes(), .reduced = true};
  const int64_t length = runtime.points(row.axes);
  const int threads = std::min(2 * small_block, device.max_threads_per_block);
  for (rows.vector = chooseVector(runtime, rows.axes);; rows.vector /= 2) {
    const int unroll =
        std::max(4, vectorsInFlight(runtime, device, rows.vector, device.threads_per_sm / 2));
    const int least = threads / powerOfTwoFor(ceilDiv(length, int64_t{unroll}), threads);
    const int64_t vectors = ceilDiv(runtime.points(rows.axes), int64_t{rows.vector});
    rows.threads = powerOfTwoFor(vectors, std::max(warp_size, least));
    row.threads = threads / rows.threads;
    row.unroll = static_cast<int>(std::min<int64_t>(unroll, ceilDiv(length, int64_t{row.threads})));
    const Schedule schedule{.groups = {rows, row}};
    // Each lane of the vector has states of its own, which all pass through shared memory.
    if (rows.vector == 1 || sharedBytes(schedule, runtime) <= device.shared_bytes_per_block)
      return schedule;
  }
}

}  // namespace

int powerOfTwoFor(int64_t wanted, int limit) {
  return static_cast<int>(llvm::PowerOf2Ceil(std::clamp<int64_t>(wanted, 1, limit)));
}

int chooseVector(const RuntimeInfo& runtime, llvm::ArrayRef<int> run) {
  int vector = 1;
  int limit = powerOfTwoFor(runtime.points(run), max_access_bytes);
  for (const AccessInfo& access : runtime.accesses) {
    if (!runtime.isLarge(access) || run.empty() || (access.axes & bit(run[0])) == 0) continue;
    vector = std::max(vector, runtime.vectorWidth(access, run));
    limit = std::min(
        limit, (access.is_store ? max_access_bytes : max_loaded_bytes) / access.element_bytes);
  }
  return std::min(vector, limit);
}

int vectorsInFlight(const RuntimeInfo& runtime, const DeviceInfo& device, int vector, int threads) {
  const int64_t needed = device.dram_bytes_per_ns * dram_latency_ns;
  const int64_t at_once = int64_t{device.sm_count} * threads * vector * largeLoadBytes(runtime);
  return powerOfTwoFor((needed + at_once / 2) / at_once, max_unroll);
}

Schedule tileRows(const RuntimeInfo& runtime, const DeviceInfo& device, int row_threads) {
  if (runtime.order.empty() || runtime.isReduced(runtime.order[0]))
    return tileInnerRows(runtime, device, row_threads);
  return tileOuterRows(runtime, device);
}

bool leavesSmsIdle(const Schedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device) {
  return tilesInRow(schedule, runtime) > tiles_worth_a_launch &&
         schedule.blocks(runtime) < device.sm_count;
}

Refusal tooFewBlocks(const Schedule& schedule, const RuntimeInfo& runtime) {
  return {
      RefusalKind::TooFewBlocks,
      fmt::format("rows of {} elements do not fit one block, and {} blocks would leave SMs idle",
                  runtime.points(schedule.row().axes), schedule.blocks(runtime))};
}

void splitRows(Schedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device) {
  const int64_t tiles = tilesInRow(schedule, runtime);
  if (tiles <= tiles_worth_a_launch) return;
  // Half of the chip's threads are resident at once with up to 64 registers each, so no block waits
  // for a second wave.
  const int64_t resident =
      int64_t{device.sm_count} * device.threads_per_sm / 2 / schedule.threads();
  const int64_t splits = std::clamp<int64_t>(resident / schedule.blocks(runtime), 1, tiles);
  schedule.row().splits = ceilDiv(tiles, ceilDiv(tiles, splits));
}

std::optional<Refusal> whyNotElementwise(const RuntimeInfo& runtime) {
  if (runtime.hasScan()) return Refusal{RefusalKind::HasScan, "the segment has a scan"};
  if (runtime.hasReduction())
    return Refusal{RefusalKind::HasReduction, "the segment has a reduction"};
  return std::nullopt;
}

}  // namespace fusewright
