// Cuts the iteration space of a cat at the ends of its operands. Each piece then only computes one
// operand, and stores it into its place.
#pragma once

#include <vector>

#include "indexing/iteration_space.h"

namespace fusewright {

struct CatAxis {
  int axis = 0;
  /// Where each piece starts, in ascending order, and last the extent. No piece is ever empty.
  Quantities edges;

  int pieces() const { return static_cast<int>(edges.size()) - 1; }
};

/// The axis with the most pieces. Nothing if the space has no cat, or cannot be cut.
std::optional<CatAxis> findCatAxis(const IterationSpace& space);

std::vector<IterationSpace> cutIntoPieces(const BoundGraph& bound, const IterationSpace& space,
                                          const CatAxis& cat);

}  // namespace fusewright
