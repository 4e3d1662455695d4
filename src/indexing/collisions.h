// Where the writes of a scatter can meet.
#pragma once

#include "indexing/iteration_space.h"

namespace fusewright {

/// The axes along which a scatter may write the same element twice. They are all but those that the
/// address depends on directly, and not through a loaded index. Of two such writes, the later one
/// in row-major order must win. An operation that is no indirect store has no such axes.
inline Dependencies collidingAxes(const Operation& operation) {
  if (operation.kind != Operation::Kind::Store || !operation.isIndirect()) return 0;
  Dependencies direct = 0;
  for (const IndexExpr::Term& term : operation.index.terms()) {
    if (!term.atom->indirect) direct |= term.atom->dependencies;
  }
  return ~direct;
}

}  // namespace fusewright
