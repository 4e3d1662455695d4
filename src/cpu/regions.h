// Which of a kernel's statements share their loops on a CPU.
#pragma once

#include <vector>

#include "llvm/ADT/SetVector.h"
#include "lower/kernel.h"

namespace fusewright::cpu {

/// A run of consecutive statements that share their loops over a tile.
struct Region {
  llvm::ArrayRef<Statement> statements;
  /// Its loops, other than those over the lanes and the serial loop.
  Dependencies loops = 0;
  /// The one of `loops` that should be innermost, or 0 for the usual order.
  Dependencies innermost = 0;
  /// It lies inside the serial loop.
  bool repeats = false;
  /// It is a single staged access, which transposes squares of elements in registers.
  bool is_transposed = false;
  /// The variables that it reads from other regions, and those that it writes for them.
  llvm::SmallSetVector<int, 8> live_in;
  llvm::SmallSetVector<int, 8> live_out;
};

/// Those of `loops` that run over a tile: all but the lanes and the serial loop.
inline Dependencies tileLoops(const Kernel& kernel, Dependencies loops) {
  return loops & ~kernel.serial & ~kernel.lanes;
}

std::vector<Region> findRegions(const Kernel& kernel);

}  // namespace fusewright::cpu
