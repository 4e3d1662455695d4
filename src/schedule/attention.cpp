// The scheduler entry for attention. It chooses a main loop, and the tiles for it.
//
// A query's bits depend on the main loop, the length of a tile of keys, the split of the keys,
// `folds_factor` and `summation_run`. In batch-invariant mode those follow from the head sizes
// alone. The other queries of a block do not matter: a tile that is hidden from a query has weights
// of 0 and a correction of 1, so computing it gives the same as skipping it.
#include "schedule/cpu_loops.h"
#include "schedule/main_loops.h"
#include "schedule/registry.h"
#include "schedule/tile_tasks.h"

namespace fusewright {
namespace {

constexpr int gpu_vector = max_access_bytes / 2;

int64_t largerHeadSize(const TileInfo& tiles) {
  return std::max(tiles.contractions[0].depth, tiles.columns());
}

int columnPartsFor(const TileInfo& tiles) {
  return tiles.columns() > max_part_columns ? 2 : 1;
}

/// Nothing if shared memory is too small.
std::optional<TileSchedule> attentionWithWgmma(const TileInfo& tiles, const DeviceInfo& device) {
  // The scores of 128 keys take 64 registers, which wider outputs do not leave.
  const bool takes_long_tiles =
      largerHeadSize(tiles) <= 128 && (tiles.stream_length > 64 || device.batch_invariant);
  TileSchedule schedule{.main_loop = MainLoop::WgmmaAttention,
                        .vector = gpu_vector,
                        .stream_tile = takes_long_tiles ? 128 : 64,
                        .column_parts = columnPartsFor(tiles),
                        .folds_factor = !device.batch_invariant,
                        .blocks_per_sm = 1};
  // Two consumers hide each other's softmax, but that is of no use while it leaves SMs idle.
  const int64_t tasks = tiles.batches * ceilDiv(tiles.rows, int64_t{wgmma_rows});
  const bool wants_two =
      schedule.column_parts == 1 && tiles.rows > wgmma_rows && tasks > device.sm_count;
  const bool converts = llvm::any_of(tiles.operands, [](const TileOperandInfo& operand) {
    return operand.is_streamed && operand.is_computed;
  });
  for (int row_blocks = wants_two ? 2 : 1; row_blocks > 0; --row_blocks) {
    schedule.rows = row_blocks * wgmma_rows;
    // One warpgroup converts more slowly than memory delivers, and an SM has registers for three.
    const int consumers = row_blocks * schedule.column_parts;
    schedule.producers = converts && consumers == 1 ? 2 : 1;
    if (!fitStages(tiles, device, schedule)) continue;
    chooseSplits(tiles, device, schedule);
    chooseTileScheduler(tiles, device, schedule);
    return schedule;
  }
  return std::nullopt;
}

TileSchedule attentionWithMma(const TileInfo& tiles, const DeviceInfo& device) {
  constexpr int registers_per_sm = 1 << 16;
  const int64_t head_size = largerHeadSize(tiles);
  // The scores take half as many registers as a tile has keys, and wide outputs leave few.
  TileSchedule schedule{.main_loop = MainLoop::MmaAttention,
                        .vector = gpu_vector,
                        .stream_tile = head_size > 128 ? 32 : 64,
                        .column_parts = columnPartsFor(tiles),
                        .folds_factor = !device.batch_invariant};
  // With four warps, several blocks fit an SM and hide each other's softmax. Wide queries take so
  // much shared memory that a block gets only the rows that it needs, or that fit.
  for (const int warps : {4, 2, 1}) {
    schedule.rows = warps * mma_rows;
    const bool is_needed = head_size <= 256 || tiles.rows > schedule.rows / 2;
    if (is_needed && sharedBytes(schedule, tiles) <= device.maxSharedBytes()) break;
  }
  const int registers = head_size > 64 ? 256 : 168;
  const int by_registers = registers_per_sm / (threadsPerBlock(schedule) * registers);
  const int by_shared_memory = device.shared_bytes_per_sm / (sharedBytes(schedule, tiles) + 1024);
  schedule.blocks_per_sm = std::min(by_registers, by_shared_memory);
  chooseSplits(tiles, device, schedule);
  return schedule;
}

TileSchedule attentionOnGpu(const TileInfo& tiles, const DeviceInfo& device) {
  const std::optional<std::string_view> missing = missingForWgmma(tiles, device);
  if (!missing) {
    if (const auto schedule = attentionWithWgmma(tiles, device)) return *schedule;
  }
  TileSchedule schedule = attentionWithMma(tiles, device);
  schedule.faster_loop_needs = missing.value_or("more shared memory");
  return schedule;
}

}  // namespace

OrRefusal<TileSchedule> scheduleAttention(const RuntimeInfo& runtime, const DeviceInfo& device) {
  if (!runtime.tiles || !isAttention(*runtime.tiles))
    return Refusal{RefusalKind::OtherProduct, "it is not two products with a softmax between them"};
  return device.isCpu() ? scheduleCpuLoop(MainLoop::CpuAttention, *runtime.tiles, device)
                        : attentionOnGpu(*runtime.tiles, device);
}

}  // namespace fusewright
