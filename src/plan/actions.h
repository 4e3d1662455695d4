// Puts a plan's steps into launches, and decides when memory is taken and released.
#pragma once

#include "plan/plan.h"

namespace fusewright {

/// Fills in the plan's actions. A small kernel waits until something depends on it, and then shares
/// a launch with the others that wait.
void planActions(const BoundGraph& bound, llvm::ArrayRef<ArgumentFacts> arguments, Plan& plan);

}  // namespace fusewright
