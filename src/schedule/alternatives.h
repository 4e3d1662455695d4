// The schedules that `bench --tune` tries, to find where the heuristics are wrong.
#pragma once

#include <vector>

#include "schedule/schedule.h"
#include "schedule/tile_schedule.h"

namespace fusewright {

/// The valid schedules that differ from this one in one choice, and in what follows from that.
std::vector<Schedule> neighboursOf(const Schedule& schedule, const RuntimeInfo& runtime,
                                   const DeviceInfo& device);
std::vector<TileSchedule> neighboursOf(const TileSchedule& schedule, const RuntimeInfo& runtime,
                                       const DeviceInfo& device);

/// A valid schedule for each shape of tile that has one.
std::vector<TileSchedule> matmulSchedules(const RuntimeInfo& runtime, const DeviceInfo& device);

}  // namespace fusewright
