#include "schedule/main_loops.h"

#include <fmt/format.h>

#include "llvm/Support/MathExtras.h"
#include "schedule/cpu_loops.h"
#include "schedule/gradient_loops.h"
#include "schedule/matmul_loops.h"
#include "schedule/rules.h"
#include "schedule/thin_matmul.h"
#include "schedule/tile_tasks.h"

namespace fusewright {
namespace {

/// A swizzled tile is made of chunks of this many 16-bit columns.
constexpr int64_t chunk_columns = 64;

/// For a pipelined main loop's mbarriers, and the names of its tiles.
constexpr int barrier_bytes = 512;

constexpr const char* runs_only_attention = "the main loop runs only attention";

int64_t chunksOf(int64_t columns) {
  return ceilDiv(columns, chunk_columns);
}

/// Whether two warpgroups can each take one half of every tile of values.
bool splitsIntoHalves(const TileInfo& tiles) {
  return tiles.shares_right_operand && chunksOf(tiles.columns()) % 2 == 0;
}

int consumersOf(const TileSchedule& schedule) {
  return schedule.rows / wgmma_rows * schedule.column_parts;
}

/// The rings of all operands of a pipelined main loop.
int swizzledTileBytes(const TileSchedule& schedule, const TileInfo& tiles) {
  int64_t bytes = 0;
  for (const TileOperandInfo& operand : tiles.operands) {
    const int rows = operand.is_streamed ? schedule.stages * schedule.stream_tile
                                         : schedule.resident_stages * schedule.rows;
    bytes += rows * chunksOf(operand.columns) * chunk_columns * 2;
  }
  return static_cast<int>(bytes);
}

/// The layout is that of runtime/tiles/attention_shared_memory.cuh.
int wgmmaAttentionBytes(const TileSchedule& schedule, const TileInfo& tiles) {
  // Each thread of the leader passes on its statistics, its weights and a flag.
  const int handed_bytes = 16 + schedule.stream_tile + 1;
  return swizzledTileBytes(schedule, tiles) + barrier_bytes +
         (schedule.column_parts > 1 ? warpgroup_threads * handed_bytes : 0);
}

/// The layout is that of runtime/tiles/attention_mma.cuh.
int mmaAttentionBytes(const TileSchedule& schedule, const TileInfo& tiles) {
  const int queries = schedule.rows * paddedRowBytes(tiles.operands[0]);
  // The second buffer holds the values or, in a latent cache, the next keys.
  const int buffers = schedule.stream_tile *
                      (paddedRowBytes(tiles.operands[1]) + paddedRowBytes(tiles.operands.back()));
  const int logits = schedule.column_parts > 1 ? schedule.rows * schedule.stream_tile * 4 : 0;
  return queries + buffers + logits;
}

bool hasOneTaskPerBlock(const TileSchedule& schedule) {
  return schedule.tile_scheduler == TileScheduler::RoundRobin && schedule.max_blocks == 0;
}

/// The rules that all main loops for a GPU share.
std::optional<std::string> whyNotOnGpu(const TileSchedule& schedule, const TileInfo& tiles,
                                       const DeviceInfo& device) {
  const int resident_threads = threadsPerBlock(schedule) * schedule.blocks_per_sm;
  return firstBroken({
      {!device.isCpu(), "the main loop is for a GPU"},
      {tiles.operand_type == DType::F16 || tiles.operand_type == DType::BF16,
       "tensor cores take f16 or bf16"},
      {schedule.vector * 2 == max_access_bytes, "a vector has 16 bytes"},
      {isOneOf(schedule.column_parts, {1, 2}), "the columns have one part or two"},
      {sharedBytes(schedule, tiles) <= device.maxSharedBytes(),
       "the tiles take more shared memory than a block can have"},
      {schedule.blocks_per_sm > 0 && resident_threads <= device.threads_per_sm,
       "the blocks of an SM must fit its threads"},
  });
}

std::optional<std::string> whyNotCpuAttention(const TileSchedule& schedule, const TileInfo& tiles,
                                              const DeviceInfo& device) {
  if (!isAttention(tiles)) return runs_only_attention;
  return whyNotOnCpu(schedule, tiles, device);
}

std::optional<std::string> whyNotMmaAttention(const TileSchedule& schedule, const TileInfo& tiles,
                                              const DeviceInfo& device) {
  if (!isAttention(tiles)) return runs_only_attention;
  if (auto why = whyNotOnGpu(schedule, tiles, device)) return why;
  return firstBroken({
      {hasOneTaskPerBlock(schedule), "the main loop has no tile scheduler"},
      {isOneOf(schedule.rows, {16, 32, 64, 128}), "a block has 16, 32, 64 or 128 rows"},
      {isOneOf(schedule.stream_tile, {32, 64, 128}), "a tile has 32, 64 or 128 keys"},
      {schedule.stream_tile <= threadsPerBlock(schedule), "each key of a tile needs a thread"},
  });
}

std::optional<std::string> whyNotWgmmaAttention(const TileSchedule& schedule, const TileInfo& tiles,
                                                const DeviceInfo& device) {
  if (!isAttention(tiles)) return runs_only_attention;
  if (auto why = whyNotOnGpu(schedule, tiles, device)) return why;
  if (const auto missing = missingForWgmma(tiles, device))
    return fmt::format("wgmma needs {}", *missing);
  return firstBroken({
      {isOneOf(schedule.rows, {64, 128}), "a block has 64 or 128 rows"},
      {isOneOf(schedule.stream_tile, {64, 128}), "a tile has 64 or 128 keys"},
      {schedule.producers >= 1 && schedule.producers + consumersOf(schedule) <= 3,
       "a block has a producer, and at most three warpgroups"},
      {schedule.blocks_per_sm == 1, "a block takes all the registers of an SM"},
      {isOneOf(schedule.stages, {2, 3, 4}), "the pipeline has 2, 3 or 4 stages"},
      {isOneOf(schedule.resident_stages, {1, 2}), "the queries have 1 or 2 stages"},
      {schedule.column_parts == 1 || splitsIntoHalves(tiles),
       "two column parts need a latent cache whose values have two equal halves"},
      {tiles.columns() <= max_part_columns * schedule.column_parts,
       "the outputs must fit the consumers' registers"},
      {swizzledTileBytes(schedule, tiles) >= tile_scheduler_scratch_bytes,
       "the tiles must have room for the tile scheduler's scratch"},
  });
}

std::optional<std::string> whyNotGradient(const TileSchedule& schedule, const TileInfo& tiles,
                                          const DeviceInfo& device) {
  if (!isGradient(tiles)) return "the main loop runs only attention's backward pass";
  if (schedule.main_loop == MainLoop::CpuGradient) return whyNotOnCpu(schedule, tiles, device);
  if (auto why = whyNotOnGpu(schedule, tiles, device)) return why;
  return whyNotGpuGradient(schedule, tiles, device);
}

std::string describeRows(const TileSchedule& schedule, const TileInfo& tiles) {
  const std::string_view type = dtypeName(tiles.operand_type);
  if (isGradient(tiles)) {
    return fmt::format(
        "{} products for {} rows: {} for each block, in {}, by tiles of {} positions",
        tiles.contractions.size(), tiles.rows, schedule.rows, type, schedule.stream_tile);
  }
  return fmt::format("{} queries share their keys: {} for each block, in {}, by tiles of {} keys{}",
                     tiles.rows, schedule.rows, type, schedule.stream_tile,
                     tiles.shares_right_operand ? " that hold the values too" : "");
}

}  // namespace

bool isAttention(const TileInfo& tiles) {
  return tiles.contractions.back().combiner == Combiner::MaxSumExp;
}

std::optional<std::string_view> missingForWgmma(const TileInfo& tiles, const DeviceInfo& device) {
  if (device.arch != 90) return "sm_90";
  // A tile has at least 64 columns, so its products would be mostly padding.
  if (std::max(tiles.contractions[0].depth, tiles.columns()) <= 32) return "heads of more than 32";
  if (tiles.columns() > max_part_columns && !splitsIntoHalves(tiles))
    return "values of at most 256, or 384 or 512 that are the first columns of the keys";
  return std::nullopt;
}

bool loadsByTma(MainLoop main_loop) {
  return main_loop == MainLoop::WgmmaAttention || main_loop == MainLoop::WgmmaGradient ||
         main_loop == MainLoop::WgmmaMatmul;
}

bool mayUseTma(MainLoop main_loop, bool is_streamed) {
  return is_streamed ? loadsByTma(main_loop) : main_loop == MainLoop::WgmmaGradient;
}

int threadsPerBlock(const TileSchedule& schedule) {
  switch (schedule.main_loop) {
    case MainLoop::CpuAttention:
    case MainLoop::CpuGradient: return 1;
    case MainLoop::MmaAttention:
    case MainLoop::MmaGradient: return schedule.rows / mma_rows * schedule.column_parts * warp_size;
    case MainLoop::WgmmaAttention:
    case MainLoop::WgmmaGradient:
      return (schedule.producers + consumersOf(schedule)) * warpgroup_threads;
    case MainLoop::MmaMatmul:
    case MainLoop::WgmmaMatmul: return matmulThreads(schedule);
    case MainLoop::ThinMatmul: return schedule.warps * warp_size;
  }
  FW_BUG("unknown main loop");
}

int sharedBytes(const TileSchedule& schedule, const TileInfo& tiles) {
  switch (schedule.main_loop) {
    case MainLoop::CpuAttention:
    case MainLoop::CpuGradient: return 0;
    case MainLoop::MmaAttention: return mmaAttentionBytes(schedule, tiles);
    case MainLoop::WgmmaAttention: return wgmmaAttentionBytes(schedule, tiles);
    case MainLoop::MmaGradient: return mmaGradientBytes(schedule, tiles);
    case MainLoop::WgmmaGradient: return swizzledTileBytes(schedule, tiles) + barrier_bytes;
    default: FW_BUG("the main loop is not for attention");
  }
}

int paddedRowBytes(const TileOperandInfo& operand) {
  return static_cast<int>(llvm::alignTo(operand.columns, 16) + 8) * 2;
}

bool fitStages(const TileInfo& tiles, const DeviceInfo& device, TileSchedule& schedule) {
  for (const int resident_stages : {2, 1}) {
    for (const int stages : {4, 3, 2}) {
      schedule.resident_stages = resident_stages;
      schedule.stages = stages;
      if (sharedBytes(schedule, tiles) <= device.maxSharedBytes()) return true;
    }
  }
  return false;
}

std::optional<std::string> whyInvalid(const TileSchedule& schedule, const RuntimeInfo& runtime,
                                      const DeviceInfo& device) {
  if (schedule.epilogue) return whyInvalidMatmul(schedule, runtime, device);
  if (schedule.main_loop == MainLoop::ThinMatmul)
    return whyInvalidThinMatmul(schedule, runtime, device);
  if (!runtime.tiles) return "the segment has no contraction";
  const TileInfo& tiles = *runtime.tiles;
  if (schedule.rows < 1 || schedule.stream_tile < 1) return "a tile is empty";
  if (auto why = whyInvalidGrid(schedule, tiles)) return why;
  switch (schedule.main_loop) {
    case MainLoop::CpuAttention: return whyNotCpuAttention(schedule, tiles, device);
    case MainLoop::MmaAttention: return whyNotMmaAttention(schedule, tiles, device);
    case MainLoop::WgmmaAttention: return whyNotWgmmaAttention(schedule, tiles, device);
    case MainLoop::CpuGradient:
    case MainLoop::MmaGradient:
    case MainLoop::WgmmaGradient: return whyNotGradient(schedule, tiles, device);
    default: return "a matmul's main loop needs an epilogue";
  }
}

std::string describe(const TileSchedule& schedule, const RuntimeInfo& runtime) {
  if (schedule.epilogue) return describeMatmulSchedule(schedule, runtime);
  if (schedule.main_loop == MainLoop::ThinMatmul) return describeThinSchedule(schedule, runtime);
  const TileInfo& tiles = runtime.tiles.value();
  std::string text = describeRows(schedule, tiles);
  if (tiles.has_mask) text += ", skipped where they are masked";
  text += describeGrid(schedule);
  if (loadsByTma(schedule.main_loop))
    text += fmt::format("; wgmma, with {} stages", schedule.stages);
  if (schedule.main_loop == MainLoop::MmaAttention || schedule.main_loop == MainLoop::MmaGradient)
    text += "; mma.sync";
  if (!schedule.faster_loop_needs.empty())
    text += fmt::format(", since wgmma needs {}", schedule.faster_loop_needs);
  if (schedule.multipliesBf16()) text += fmt::format("; {}", describe(schedule.cpu_products));
  return text;
}

}  // namespace fusewright
