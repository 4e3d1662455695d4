// Turns a segment into operations, by pulling each result's position back to the loads.
#pragma once

#include "indexing/placement.h"

namespace fusewright {

/// Adds a store for each of the segment's results at its home, and all operations that those need.
std::optional<Refusal> mapOperations(const BoundGraph& bound, const Segment& segment,
                                     Placement placement, IterationSpace& space);

}  // namespace fusewright
