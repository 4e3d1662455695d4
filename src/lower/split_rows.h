// Rows that are shared among blocks take several launches, since blocks cannot wait for each other.
#pragma once

#include <vector>

#include "lower/stage_builder.h"

namespace fusewright {

/// For reductions: the blocks store their states, and another stage merges them in a fixed order:
/// one for each direction of reduction. For scans: the blocks store their totals, a second stage
/// scans those, and in a third each block starts from the total before its own. Scratch buffers
/// take their ids from `next_buffer`.
std::vector<Stage> splitIntoStages(const IterationSpace& space, const RuntimeInfo& runtime,
                                   const Schedule& schedule, BufferId& next_buffer);

}  // namespace fusewright
