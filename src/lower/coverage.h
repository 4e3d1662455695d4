// How many tiles, blocks and steps a group of the schedule takes, in every call of a plan.
#pragma once

#include "indexing/iteration_space.h"
#include "schedule/schedule.h"

namespace fusewright {

/// For the typical call these are Schedule's own numbers, or fewer.
struct Coverage {
  Coverage(const IterationSpace& space, const Schedule& schedule, const AxisGroup& group);

  Quantity length = 1;
  Quantity unroll;
  Quantity tile;
  /// The group's grid digit, and its serial one.
  Quantity clusters;
  Quantity steps = 1;
};

/// Throws TooGeneral if what makes the schedule valid holds only for the typical call.
void checkCoverage(const IterationSpace& space, const RuntimeInfo& runtime,
                   const Schedule& schedule);

}  // namespace fusewright
