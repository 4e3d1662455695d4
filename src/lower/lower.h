// Lowers any iteration space, under any valid schedule, to a kernel in the Kernel IR.
#pragma once

#include "lower/kernel.h"
#include "schedule/tile_schedule.h"

namespace fusewright {

/// If the schedule needs several launches, `space` is one of the stages that splitIntoStages gives.
Kernel lower(const BoundGraph& bound, const IterationSpace& space, const RuntimeInfo& runtime,
             const Schedule& schedule);
Kernel lower(const BoundGraph& bound, const IterationSpace& space, const RuntimeInfo& runtime,
             const TileSchedule& schedule);

}  // namespace fusewright
