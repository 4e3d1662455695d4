#include "schedule/attention.h"

#include <fmt/format.h>

namespace fusewright {
namespace {

// A group's scores for a tile then take a quarter of L1, beside its queries.
constexpr int keys_per_tile = 64;
// Loading a tile costs about as much as using it for a dozen queries. These queries and their
// outputs take a quarter of L2 at a head size of 128.
constexpr int64_t max_block_rows = 256;
constexpr int64_t blocks_per_core = 4;

// With fewer, a block waits longer for its first loads and the second launch than it works.
constexpr int min_tiles_per_split = 2;

/// As many as fit on the chip at once, so that all blocks end together.
int64_t splitsFor(const AttentionSpace& mapped, const AttentionSchedule& schedule,
                  const DeviceInfo& device) {
  const int64_t blocks =
      mapped.space.points(mapped.batches()) *
      ceilDiv(mapped.space.points(mapped.rows), int64_t{schedule.groups} * schedule.lanes);
  const int64_t tiles = ceilDiv(mapped.keys().extent.value, int64_t{schedule.keys});
  const int64_t room = int64_t{device.sm_count} * schedule.resident / blocks;
  return std::max<int64_t>(std::min(room, tiles / min_tiles_per_split), 1);
}

AttentionSchedule forGpu(const AttentionSpace& mapped, const DeviceInfo& device) {
  constexpr int lanes = max_access_bytes / 2;
  // A warp multiplies 16 rows at once. With four, several blocks fit an SM and hide each other's
  // softmax.
  constexpr int warps = 4;
  constexpr int rows = 16 * warps;
  // As in runtime/attention.cuh.
  const auto row_bytes = [](const Axis& size) {
    return static_cast<int>(ceilDiv(size.extent.value, int64_t{16}) * 16 + lanes) * 2;
  };
  // A thread has half as many registers for its outputs as a value has elements, and for its scores
  // as a tile has keys.
  const int keys =
      std::max(mapped.depth().extent.value, mapped.width().extent.value) > 128 ? 32 : 64;
  AttentionSchedule schedule{
      .operand_type = mapped.operand_type,
      .lanes = lanes,
      .groups = rows / lanes,
      .keys = keys,
      .threads = warps * warp_size,
      .shared_bytes = (rows + keys) * row_bytes(mapped.depth()) + keys * row_bytes(mapped.width()),
      .resident = mapped.width().extent.value > 64 ? 2 : 3};
  schedule.splits = splitsFor(mapped, schedule, device);
  return schedule;
}

AttentionSchedule forCpu(const AttentionSpace& mapped, const DeviceInfo& device) {
  const IterationSpace& space = mapped.space;
  const int64_t rows = space.points(mapped.rows);
  const int64_t batches = space.points(mapped.batches());
  const int register_lanes = device.vector_bytes / static_cast<int>(sizeof(float));
  // With two registers, each element of a key is loaded once for two multiplications.
  const int registers = rows > register_lanes ? 2 : 1;
  const int lanes = registers * register_lanes;
  // Half of the registers: only chips with 64-byte ones are sure to have 32.
  const int sums = (device.vector_bytes >= 64 ? 16 : 8) / registers;
  const int64_t wanted = std::max(ceilDiv(rows, max_block_rows),
                                  std::min(ceilDiv(blocks_per_core * device.sm_count, batches),
                                           ceilDiv(rows, max_block_rows / 4)));
  return {.lanes = lanes,
          .groups = static_cast<int>(ceilDiv(ceilDiv(rows, int64_t{lanes}), wanted)),
          .keys = keys_per_tile,
          .sums = std::min(sums, lanes),
          // Few rows wait for memory, so more additions cost them nothing.
          .run = rows > register_lanes ? 128 : 16};
}

}  // namespace

AttentionSchedule scheduleAttention(const AttentionSpace& mapped, const DeviceInfo& device) {
  return device.isCpu() ? forCpu(mapped, device) : forGpu(mapped, device);
}

double multiplicationsOf(const AttentionSpace& mapped) {
  auto count = static_cast<double>(mapped.depth().extent.value + mapped.width().extent.value);
  for (const Axis& axis : llvm::drop_end(mapped.space.axes, 2))
    count *= static_cast<double>(axis.extent.value);
  return count;
}

std::string describe(const AttentionSchedule& schedule, const AttentionSpace& mapped) {
  return fmt::format(
      "{} queries share their keys: {} for each block, in {}, by tiles of {} keys{}{}",
      mapped.space.points(mapped.rows), schedule.groups * schedule.lanes,
      dtypeName(schedule.operand_type), schedule.keys,
      mapped.hidden >= 0 ? ", skipped where they are masked" : "",
      schedule.splits > 1 ? fmt::format("; {} blocks share the tiles", schedule.splits) : "");
}

}  // namespace fusewright
