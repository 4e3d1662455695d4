// Puts a plan's steps into launches, and decides when memory is taken and released.
#pragma once

#include "plan/plan.h"

namespace fusewright {

/// Fills in the plan's actions. The launch of a small GPU kernel is deferred until something
/// depends on it, and then all the deferred kernels with one block size share a launch. On a CPU,
/// only the pieces of a cat share one.
void planActions(const BoundGraph& bound, llvm::ArrayRef<ArgumentFacts> arguments, Plan& plan);

}  // namespace fusewright
