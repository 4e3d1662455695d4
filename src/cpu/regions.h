// Which of a kernel's statements share their loops on a CPU.
#pragma once

#include <vector>

#include "llvm/ADT/SetVector.h"
#include "lower/kernel.h"

namespace fusewright::cpu {

/// Neighbouring statements in the same loops over a tile.
struct Region {
  llvm::ArrayRef<Statement> statements;
  /// Without the lanes and the serial loop.
  Dependencies loops = 0;
  /// One of those that should run inside the others, or 0.
  Dependencies innermost = 0;
  /// It lies inside the serial loop.
  bool repeats = false;
  /// It is one access, which goes through its loops in squares.
  bool is_transposed = false;
  /// The variables that it needs from other regions, and those that it leaves for them.
  llvm::SmallSetVector<int, 8> taken;
  llvm::SmallSetVector<int, 8> left;
};

inline Dependencies tileLoops(const Kernel& kernel, Dependencies loops) {
  return loops & ~kernel.serial & ~kernel.lanes;
}

std::vector<Region> findRegions(const Kernel& kernel);

}  // namespace fusewright::cpu
