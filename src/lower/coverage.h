// How many tiles, blocks and steps a group of the schedule takes, in every call of a plan.
#pragma once

#include "indexing/iteration_space.h"
#include "schedule/schedule.h"

namespace fusewright {

/// Schedule's counts as formulas in the plan's named sizes. For the typical call they equal
/// Schedule's own numbers, or are smaller.
struct Coverage {
  Coverage(const IterationSpace& space, const Schedule& schedule, const AxisGroup& group);

  /// The number of points in the group's axes.
  Quantity length = 1;
  Quantity unroll;
  Quantity tile;
  /// How many clusters the grid has along the group, and how many steps each takes in its loop.
  Quantity clusters;
  Quantity steps = 1;
};

/// Throws TooGeneral if what makes the schedule valid holds only for the typical call.
void checkCoverage(const IterationSpace& space, const RuntimeInfo& runtime,
                   const Schedule& schedule);

}  // namespace fusewright
