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
// An SM reads this in about 16 of memory's latencies, which hide the few at a block's start.
constexpr int64_t min_run_bytes = 512 << 10;
// Its partial results, written and read in f32, then add 3% to what a block moves.
constexpr int64_t run_bytes_per_partial_byte = 32;
// Each costs the second launch an exponential for each output, even if it saw no key.
constexpr int64_t max_uneven_splits = 16;

/// Whether the batches differ in their masks, as sequences do in their lengths.
bool isUneven(const AttentionSpace& mapped) {
  return mapped.hidden >= 0 &&
         (mapped.space.operations[mapped.hidden].axes & mapped.batches()) != 0;
}

/// With equal work, as many blocks as fit on the chip at once, so that all end together. With
/// unequal work, a long sequence gets more blocks than a short one, and the chip deals them out.
void shareKeys(const AttentionSpace& mapped, const DeviceInfo& device,
               AttentionSchedule& schedule) {
  const int64_t rows = mapped.space.points(mapped.rows);
  const int64_t block_rows = int64_t{schedule.groups} * schedule.lanes;
  const int64_t blocks = mapped.space.points(mapped.batches()) * ceilDiv(rows, block_rows);
  const int64_t tiles = ceilDiv(mapped.keys().extent.value, int64_t{schedule.keys});
  const int64_t room = int64_t{device.sm_count} * schedule.resident / blocks;
  schedule.splits = std::max<int64_t>(std::min(room, tiles / min_tiles_per_split), 1);
  if (!isUneven(mapped)) return;

  const int64_t width = mapped.width().extent.value;
  const int64_t tile_bytes =
      (mapped.depth().extent.value + (mapped.isLatent() ? 0 : width)) * schedule.keys * 2;
  const int64_t partial_bytes = std::min(rows, block_rows) * width * 8;
  const int64_t run =
      ceilDiv(std::max(min_run_bytes, partial_bytes * run_bytes_per_partial_byte), tile_bytes);
  // So many blocks that the longest is short beside the whole need no more.
  const int64_t splits =
      std::min({tiles / run, max_uneven_splits,
                int64_t{device.sm_count} * schedule.resident * max_uneven_splits / blocks});
  if (splits <= schedule.splits) return;
  schedule.splits = splits;
  schedule.tiles_per_run = static_cast<int>(run);
}

/// As in runtime/attention.cuh.
int sharedBytesOf(const AttentionSpace& mapped, const AttentionSchedule& schedule) {
  const auto row_bytes = [&](const Axis& size) {
    return static_cast<int>(ceilDiv(size.extent.value, int64_t{16}) * 16 + schedule.lanes) * 2;
  };
  const int rows = schedule.groups * schedule.lanes;
  const int logit_bytes = schedule.parts > 1 ? rows * schedule.keys * 4 : 0;
  return (rows + schedule.keys) * row_bytes(mapped.depth()) + logit_bytes +
         schedule.keys * row_bytes(mapped.isLatent() ? mapped.depth() : mapped.width());
}

AttentionSchedule forGpu(const AttentionSpace& mapped, const DeviceInfo& device) {
  constexpr int warp_rows = 16;
  constexpr int registers_per_sm = 1 << 16;
  const int64_t width = mapped.width().extent.value;
  const int64_t size = std::max(mapped.depth().extent.value, width);
  // A thread has half as many registers for its outputs as its warp has columns, and for its scores
  // as a tile has keys.
  AttentionSchedule schedule{.operand_type = mapped.operand_type,
                             .lanes = max_access_bytes / 2,
                             .keys = size > 128 ? 32 : 64,
                             .parts = width > 256 ? 2 : 1};
  // With four warps, several blocks fit an SM and hide each other's softmax. Wide queries take so
  // much shared memory that a block has only those that it needs, or that fit.
  for (int rows = 4 * warp_rows; rows >= warp_rows; rows /= 2) {
    schedule.groups = rows / schedule.lanes;
    schedule.threads = rows / warp_rows * schedule.parts * warp_size;
    schedule.shared_bytes = sharedBytesOf(mapped, schedule);
    const bool is_needed = size <= 256 || mapped.space.points(mapped.rows) > rows / 2;
    if (is_needed && schedule.shared_bytes <= device.maxSharedBytes()) break;
  }
  const int registers = size > 64 ? 256 : 168;
  schedule.resident = std::min(registers_per_sm / (schedule.threads * registers),
                               device.shared_bytes_per_sm / (schedule.shared_bytes + 1024));
  shareKeys(mapped, device, schedule);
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
      "{} queries share their keys: {} for each block, in {}, by tiles of {} keys{}{}{}",
      mapped.space.points(mapped.rows), schedule.groups * schedule.lanes,
      dtypeName(schedule.operand_type), schedule.keys,
      mapped.isLatent() ? " that hold the values too" : "",
      mapped.hidden >= 0 ? ", skipped where they are masked" : "",
      schedule.splits > 1 ? fmt::format("; {} blocks share the tiles, by turns of {}",
                                        schedule.splits, schedule.tiles_per_run)
                          : "");
}

}  // namespace fusewright
