// What the main loops of attention's backward pass need of a segment and of a TileSchedule.
#pragma once

#include <optional>
#include <string>

#include "schedule/device_info.h"
#include "schedule/tile_info.h"
#include "schedule/tile_schedule.h"

namespace fusewright {

/// Whether the contractions are one or two first products and one or two last ones, with no
/// softmax.
bool isGradient(const TileInfo& tiles);

/// The registers in which each thread keeps its sums, and its scores of one tile.
int gradientAccumulators(const TileSchedule& schedule, const TileInfo& tiles);

int mmaGradientBytes(const TileSchedule& schedule, const TileInfo& tiles);

/// The rules beyond those that all main loops for a GPU share.
std::optional<std::string> whyNotGpuGradient(const TileSchedule& schedule, const TileInfo& tiles,
                                             const DeviceInfo& device);

}  // namespace fusewright
