// A matmul that takes several launches.
#pragma once

#include "lower/stage_builder.h"

namespace fusewright {

/// The first stage has the main loop. The others finish the reductions that run across its tiles.
/// Scratch buffers take their ids from `next_buffer`.
std::vector<Stage> splitMatmul(const IterationSpace& space, const RuntimeInfo& runtime,
                               const TileSchedule& schedule, BufferId& next_buffer);

}  // namespace fusewright
