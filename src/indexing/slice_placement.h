// Places the epilogue of a matmul whose results are made from different slices of the product, such
// as the queries, keys and values of one projection.
//
// The space has the product's axes. Each result has a guard, which holds where its slice lies.
#pragma once

#include "indexing/placement.h"

namespace fusewright {

/// `axes` are those of the shape of `product`, where some may be split into several.
OrRefusal<Placement> placeSlices(const BoundGraph& bound, const Segment& segment, NodeId product,
                                 llvm::ArrayRef<Axis> axes);

}  // namespace fusewright
