// What a kernel does with the results of its reductions, and what must wait for them.
#pragma once

#include "llvm/ADT/BitVector.h"
#include "schedule/runtime_info.h"

namespace fusewright {

llvm::SmallVector<ReductionInfo, 2> describeReductions(const IterationSpace& space);

/// Both by operation.
struct Waiting {
  /// It takes more room than what it is made of, and few instructions to make again.
  llvm::BitVector remade;
  /// The other large values that are needed on both sides of a reduction.
  llvm::BitVector kept;
};
Waiting findWaiting(const IterationSpace& space);

/// The large values that wait, if these are made again.
llvm::BitVector findKept(const IterationSpace& space, const llvm::BitVector& remade);

}  // namespace fusewright
