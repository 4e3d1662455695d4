// Finds how a kernel uses the results of its reductions, and which values it must keep until those
// results are known.
#pragma once

#include "llvm/ADT/BitVector.h"
#include "schedule/runtime_info.h"

namespace fusewright {

llvm::SmallVector<ReductionInfo, 2> describeReductions(const IterationSpace& space);

/// What happens to values that are needed on both sides of a reduction. Each member has a bit for
/// each operation.
struct Waiting {
  /// The values to rematerialize: they are wider than their sources, and cheap to compute again.
  llvm::BitVector remade;
  /// The other values that vary along the row, which must be kept.
  llvm::BitVector kept;
};
Waiting findWaiting(const IterationSpace& space);

/// The values along the row that must be kept, if those in `remade` are computed again.
llvm::BitVector findKept(const IterationSpace& space, const llvm::BitVector& remade);

}  // namespace fusewright
