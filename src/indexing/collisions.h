// Where the writes of a scatter can meet.
#pragma once

#include "indexing/iteration_space.h"

namespace fusewright {

/// For a store whose address is read from memory: all the axes but those that move the address by
/// themselves. Two points that differ only along these may write the same element, and the later
/// one in row-major order is meant to win. Any other operation has none.
inline Dependencies collidingAxes(const Operation& operation) {
  if (operation.kind != Operation::Kind::Store || !operation.isIndirect()) return 0;
  Dependencies direct = 0;
  for (const IndexExpr::Term& term : operation.index.terms()) {
    if (!term.atom->indirect) direct |= term.atom->dependencies;
  }
  return ~direct;
}

}  // namespace fusewright
