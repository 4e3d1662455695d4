// Split-K for tile kernels, which for attention is also known as flash decoding.
#pragma once

#include "lower/stage_builder.h"

namespace fusewright {

/// Gives two stages. In the first, each task stores the state of the last contraction over its
/// share of the stream axis. The second is an ordinary reduction, which merges those states in a
/// fixed order and has the epilogue. Scratch buffers take their ids from `next_buffer`.
std::vector<Stage> splitIntoStages(const IterationSpace& space, const RuntimeInfo& runtime,
                                   const TileSchedule& schedule, BufferId& next_buffer);

}  // namespace fusewright
