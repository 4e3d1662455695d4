// The schedules of the main loops for a CPU, which all share cpu/tile_loop.h.
#pragma once

#include <optional>
#include <string>

#include "schedule/tile_info.h"
#include "schedule/tile_schedule.h"

namespace fusewright {

/// A row's bits depend on the products, the length of a tile and `summation_run`. In
/// batch-invariant mode those follow from the chip and the operands' dtype alone.
TileSchedule scheduleCpuLoop(MainLoop main_loop, const TileInfo& tiles, const DeviceInfo& device);

/// Any chip may have any products, since the back end emulates the instructions that it lacks.
std::optional<std::string> whyNotOnCpu(const TileSchedule& schedule, const TileInfo& tiles,
                                       const DeviceInfo& device);

}  // namespace fusewright
