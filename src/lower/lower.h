// The one lowering: any iteration space and any valid schedule become a kernel.
#pragma once

#include "lower/kernel.h"

namespace fusewright {

/// If the schedule splits a reduction, `space` is the first half that splitReduction gives.
Kernel lower(const BoundGraph& bound, const IterationSpace& space, const Schedule& schedule);

/// A reduction whose rows are shared among blocks, as two kernels.
struct SplitReduction {
  /// Stores each block's states, and whatever else varies along the reduced axes.
  IterationSpace partial;
  Schedule partial_schedule;
  /// Merges the states in a fixed order, and does the rest.
  IterationSpace combining;
  /// Where the states wait in between.
  std::vector<Buffer> scratch;
};

/// The scratch buffers take ids from `first_scratch` on.
SplitReduction splitReduction(const IterationSpace& space, const Schedule& schedule,
                              BufferId first_scratch);

}  // namespace fusewright
