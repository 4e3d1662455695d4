// Maps a segment to the iteration space that suits it, and finds the schedule for that.
#pragma once

#include <vector>

#include "indexing/iteration_space.h"
#include "schedule/registry.h"

namespace fusewright {

struct ScheduledSpace {
  /// It is empty for a product that only a library can run.
  IterationSpace space;
  RuntimeInfo runtime;
  Choice choice;
};

/// The space has the segment's short axes unrolled if that is faster, or the only way.
OrRefusal<ScheduledSpace> scheduleSegment(const BoundGraph& bound, const Segment& segment,
                                          const DeviceInfo& device);

/// The kernels that run a space. That is `whole` itself, unless it is a cat that is faster with a
/// kernel for each operand.
std::vector<ScheduledSpace> schedulePieces(const BoundGraph& bound, ScheduledSpace whole,
                                           const DeviceInfo& device);

}  // namespace fusewright
