// Split reductions and scans. A row that several blocks share takes several launches, since the
// blocks of one launch cannot wait for each other.
#pragma once

#include <vector>

#include "lower/stage_builder.h"

namespace fusewright {

/// Splits a kernel into stages, each of which is a launch.
///
/// For reductions, the first stage stores each block's partial state. For each set of reduced axes,
/// another stage then merges those in a fixed order.
///
/// For scans, the first stage stores each block's total, and the second scans the totals. In the
/// third, each block scans its share, starting from the total of the blocks before it.
///
/// Scratch buffers take their ids from `next_buffer`.
std::vector<Stage> splitIntoStages(const IterationSpace& space, const RuntimeInfo& runtime,
                                   const Schedule& schedule, BufferId& next_buffer);

}  // namespace fusewright
