// Decides which pieces of a cat, that is, which of its operands, are computed under a branch.
#pragma once

#include "indexing/iteration_space.h"
#include "llvm/ADT/BitVector.h"

namespace fusewright {

/// The operations that should run only where their piece is wanted. The others run everywhere, and
/// their loads are masked, which keeps all loads in flight at once.
llvm::BitVector findBranching(const IterationSpace& space, bool for_cpu);

}  // namespace fusewright
