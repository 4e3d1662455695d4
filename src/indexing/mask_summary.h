// Works out what a contraction's mask does to a whole span of the stream axis. A kernel can then
// skip a tile, or the masking of one, without testing each position.
#pragma once

#include "indexing/tile_roles.h"

namespace fusewright {

struct MaskSummary {
  /// The span runs from the stream axis's own variable up to and including this one.
  const Atom* last_position = nullptr;

  // Each of these is an operation, if one could be derived.
  /// It holds only if the row sees no position of the span, and hidden positions may be skipped.
  std::optional<int> hides_all;
  /// It holds only if the row sees all of them. There is none if any part of the mask could not be
  /// analyzed.
  std::optional<int> shows_all;
  /// The contraction's left operand at a position that is not hidden, if that is simpler than the
  /// general one.
  std::optional<int> unmasked_left;
};

/// Adds the summary's operations to the space, whose last contraction must have a mask.
MaskSummary summarizeMask(IterationSpace& space, const TileRoles& roles);

}  // namespace fusewright
