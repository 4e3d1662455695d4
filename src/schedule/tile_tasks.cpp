#include "schedule/tile_tasks.h"

#include <fmt/format.h>

#include <cmath>

namespace fusewright {
namespace {

// With fewer tiles, a block waits longer for its first loads and the second launch than it works.
constexpr int min_tiles_per_split = 2;
// An SM reads this much in about 16 memory latencies, which hides the few at the start of a block.
constexpr int64_t min_run_bytes = 512 << 10;
// A block's partial results, written and read again in f32, then add 3% to the bytes that it moves.
constexpr int64_t run_bytes_per_partial_byte = 32;
// Each split costs the second launch an exponential for each output, even if it saw no tile.
constexpr int64_t max_ragged_splits = 16;

// The limits of runtime/tiles/tile_schedulers.cuh. They come from its scratch memory, from the
// quadratic ranking in LongestFirst, and from the word in which EqualShares marks idle rounds.
constexpr int max_units = tile_scheduler_scratch_bytes / 16;
constexpr int max_ranked_batches = 512;
constexpr int max_idle_rounds = 32;

/// A unit is a block of rows with its whole stream axis. This is the most that any call has.
double mostUnits(const TileSchedule& schedule, const TileInfo& tiles) {
  return tiles.most_batches * std::ceil(tiles.most_rows / schedule.rows);
}

}  // namespace

void chooseSplits(const TileInfo& tiles, const DeviceInfo& device, TileSchedule& schedule) {
  // A split changes the order of the sums, and whether it pays depends on the size of the batch.
  if (device.batch_invariant) return;
  // If all batches have equal work, fill the chip exactly once, so that all blocks end together.
  const int64_t units = tiles.batches * ceilDiv(tiles.rows, int64_t{schedule.rows});
  const int64_t stream_tiles = ceilDiv(tiles.stream_length, int64_t{schedule.stream_tile});
  const int64_t wave = int64_t{device.sm_count} * schedule.blocks_per_sm;
  schedule.splits =
      std::max<int64_t>(std::min(wave / units, stream_tiles / min_tiles_per_split), 1);
  if (!tiles.is_ragged) return;

  // Otherwise use many splits with long runs. A long batch then occupies more blocks than a short
  // one, and the GPU's own block scheduler balances them.
  const int64_t tile_bytes = tiles.streamedColumns() * schedule.stream_tile * 2;
  // The blocks of a batch share its tiles through L2, but each has partial results of its own.
  const int64_t partial_bytes = tiles.rows * tiles.columns() * 8;
  const int64_t run =
      ceilDiv(std::max(min_run_bytes, partial_bytes * run_bytes_per_partial_byte), tile_bytes);
  // With many waves, even the longest block is short beside the whole kernel.
  const int64_t useful_splits = wave * max_ragged_splits / units;
  const int64_t splits = std::min({stream_tiles / run, max_ragged_splits, useful_splits});
  if (splits <= schedule.splits) return;
  schedule.splits = splits;
  schedule.tiles_per_run = static_cast<int>(run);
}

bool suitsPersistentBlocks(const TileInfo& tiles, const DeviceInfo& device,
                           const TileSchedule& schedule) {
  if (!tiles.is_ragged) return true;
  // Persistent blocks hide the start of each task, which takes about as long as this many
  // positions. But their shares differ by the root of their number of tasks, times some part of
  // one.
  constexpr double startup_positions = 256;
  constexpr double uneven_part = 0.4;
  const int64_t tasks = tiles.batches * ceilDiv(tiles.rows, int64_t{schedule.rows});
  const int64_t rounds = tasks / device.sm_count;
  const double uneven = uneven_part * static_cast<double>(tiles.stream_length);
  return schedule.splits == 1 && std::sqrt(rounds) * startup_positions > uneven;
}

void chooseTileScheduler(const TileInfo& tiles, const DeviceInfo& device, TileSchedule& schedule) {
  const double units = mostUnits(schedule, tiles);
  if (units > max_units || !tiles.has_lengths) {
    // Where the lengths are unknown, only the GPU's own block scheduler can balance the tasks.
    if (suitsPersistentBlocks(tiles, device, schedule)) schedule.max_blocks = device.sm_count;
    return;
  }

  TileSchedule balanced = schedule;
  if (schedule.splits == 1) {
    if (units <= device.sm_count) return;
    balanced.tile_scheduler = TileScheduler::LongestFirst;
  } else {
    // These suffice for a batch of two or three times the mean length, or more in a large cache.
    const auto by_mean_length = static_cast<int64_t>(3 * device.sm_count / units);
    const int64_t blocks_per_unit = schedule.tiles_per_run > 1
                                        ? std::max(schedule.splits / 2, by_mean_length)
                                        : 2 * schedule.splits;
    // A unit needs one more, since a block's share seldom starts where the unit does.
    balanced.splits = std::min<int64_t>(blocks_per_unit, device.sm_count) + 1;
    balanced.tile_scheduler = TileScheduler::EqualShares;
    balanced.tiles_per_run = 1;
    balanced.max_blocks = device.sm_count;
  }
  if (!whyInvalidGrid(balanced, tiles)) schedule = balanced;
}

std::optional<std::string> whyInvalidGrid(const TileSchedule& schedule, const TileInfo& tiles) {
  if (schedule.splits < 1 || schedule.tiles_per_run < 1 || schedule.max_blocks < 0)
    return "the grid is empty";
  if (schedule.tile_scheduler == TileScheduler::RoundRobin) return std::nullopt;
  if (!tiles.has_lengths) return "the tile scheduler needs a length for each batch";
  const double units = mostUnits(schedule, tiles);
  if (units > max_units) return "there are too many blocks of rows for the tile scheduler";
  if (schedule.tile_scheduler == TileScheduler::LongestFirst) {
    if (tiles.most_batches > max_ranked_batches) return "there are too many batches to sort";
    if (schedule.max_blocks > 0) return "sorted tasks need a block each";
    return std::nullopt;
  }
  if (schedule.splits < 2 || schedule.tiles_per_run > 1)
    return "equal shares need several splits, with consecutive tiles";
  if (units * static_cast<double>(schedule.splits) > max_idle_rounds * schedule.max_blocks)
    return "equal shares need persistent blocks, with few splits for each";
  return std::nullopt;
}

std::string describeGrid(const TileSchedule& schedule) {
  if (schedule.tile_scheduler == TileScheduler::EqualShares)
    return fmt::format("; equal shares of all tiles, with up to {} blocks for a batch",
                       schedule.splits);
  std::string text;
  if (schedule.tile_scheduler == TileScheduler::LongestFirst) text += "; the longest first";
  if (schedule.splits > 1)
    text += fmt::format("; {} blocks share the tiles, by turns of {}", schedule.splits,
                        schedule.tiles_per_run);
  return text;
}

}  // namespace fusewright
