// The grid of a tile kernel, for any main loop: whether blocks share the stream axis (split-K), and
// which tile scheduler gives them their tasks.
#pragma once

#include <optional>
#include <string>

#include "schedule/device_info.h"
#include "schedule/tile_info.h"
#include "schedule/tile_schedule.h"

namespace fusewright {

/// The shared memory that a tile scheduler uses before the first tile is loaded.
constexpr int tile_scheduler_scratch_bytes = 2048 * 16;

/// Sets `splits` and `tiles_per_run`, once the tiles and `blocks_per_sm` are chosen.
void chooseSplits(const TileInfo& tiles, const DeviceInfo& device, TileSchedule& schedule);

/// For a main loop that has a tile scheduler, after `chooseSplits`. It may change the splits.
void chooseTileScheduler(const TileInfo& tiles, const DeviceInfo& device, TileSchedule& schedule);

/// Checks the fields that those two set.
std::optional<std::string> whyInvalidGrid(const TileSchedule& schedule, const TileInfo& tiles);

/// Clauses that each start with "; ", or nothing for a plain grid.
std::string describeGrid(const TileSchedule& schedule);

/// Whether blocks that take the tasks in rounds beat a block for each task.
bool suitsPersistentBlocks(const TileInfo& tiles, const DeviceInfo& device,
                           const TileSchedule& schedule);

}  // namespace fusewright
