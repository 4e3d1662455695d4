// A copy of a region's statements for the *interior* of the iteration space: the vectors that lie
// away from the ends of rows and from padding. It has no branch for each access, so LLVM can
// schedule it as one block.
#pragma once

#include "lower/kernel.h"

namespace fusewright::cpu {

struct Interior {
  /// The statements are valid for a vector if this holds in all its lanes.
  Predicate condition;
  std::vector<Statement> statements;
};

/// Nothing if so few accesses have masks that a copy is not worth its time to compile.
std::optional<Interior> findInterior(llvm::ArrayRef<Statement> statements);

}  // namespace fusewright::cpu
