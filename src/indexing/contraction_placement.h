// Places a segment that has contractions: the products that a generated kernel computes on tiles.
//
// Such a segment has one *chain* of them. Each contraction after the first takes its left operand
// from the result of the one before, through elementwise ops and views. The space's axes are:
//
//     the rows of the results, the summed axes from the last contraction's to the first's, columns
//
// So the columns of a contraction are the summed axis of the next. For attention the axes are
// (batches and queries), keys, head size of the keys, head size of the values.
#pragma once

#include "indexing/placement.h"

namespace fusewright {

/// For each contraction, in order, the node that is its result.
using ContractionChain = llvm::SmallVector<NodeId, 2>;

/// Empty if the segment has no contraction.
ContractionChain chainOf(const Graph& graph, const Segment& segment);

/// The extents of the axes for the rows, which a reshape may split further.
Quantities rowExtentsOf(const BoundGraph& bound, const ContractionChain& chain);
/// The extents of the axes after those.
Quantities innerExtentsOf(const BoundGraph& bound, const ContractionChain& chain);

/// Whether the last contraction's right operand is narrow enough to be the first columns of the
/// first one's, as the values of a latent cache are of its keys.
bool mayShareRightOperand(const BoundGraph& bound, const ContractionChain& chain);

/// With `shares_right_operand`, the last right operand is read along the first summed axis in place
/// of the columns. If it is the first columns of the first right operand, the two then map to the
/// same operation. Otherwise the placement is of no use.
Placement placeContractions(const BoundGraph& bound, const Segment& segment,
                            const ContractionChain& chain, llvm::ArrayRef<Axis> axes,
                            bool shares_right_operand);

/// Whether each element of `user` comes from one element of `operand`, and no two from the same.
/// An epilogue is a chain of such ops.
bool followsElementwise(const BoundGraph& bound, NodeId user, NodeId operand);

}  // namespace fusewright
