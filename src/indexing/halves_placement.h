// Places the epilogue of a matmul in which some values are twice as wide as others. That is so for
// a gate whose product must be stored too, and for its backward pass, which joins two gradients.
//
// The space has the rows of the product and the columns of one half. Each point stores an element
// in both halves of a wide result.
#pragma once

#include "indexing/placement.h"

namespace fusewright {

/// The shape that gives the space its axes. There is none unless the segment is of that kind.
std::optional<Quantities> shapeOfHalf(const BoundGraph& bound, const Segment& segment,
                                      NodeId product);

/// `axes` are those of `half`, where some may be split into several.
Placement placeHalves(const BoundGraph& bound, const Segment& segment,
                      llvm::ArrayRef<Quantity> half, llvm::ArrayRef<Axis> axes);

}  // namespace fusewright
