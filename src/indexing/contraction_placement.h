// Places a segment that has contractions: the products that a generated kernel computes on tiles.
//
// Such a segment has one *chain* of them. The *last* contractions take their left operands from the
// results of the *first* ones, through elementwise ops and views. The space's axes are:
//
//     the rows, the stream axis, the summed axis of each first, the columns of each last
//
// The stream axis is the columns of the firsts, and the summed axis of the lasts. For attention the
// axes are (batches and queries), keys, head size of the keys, head size of the values.
#pragma once

#include "indexing/placement.h"

namespace fusewright {

/// For each contraction, in order, the node that is its result.
struct ContractionChain {
  llvm::SmallVector<NodeId, 2> firsts;
  llvm::SmallVector<NodeId, 2> lasts;
};

/// For each last contraction, the number of the first one whose right operand it may share.
using SharedRights = llvm::SmallVector<std::optional<size_t>, 2>;

/// Empty if the segment has no contraction.
ContractionChain chainOf(const Graph& graph, const Segment& segment);

/// The extents of the axes for the rows, which a reshape may split further.
Quantities rowExtentsOf(const BoundGraph& bound, const ContractionChain& chain);
/// The extents of the axes after those.
Quantities innerExtentsOf(const BoundGraph& bound, const ContractionChain& chain);

/// Whether the right operand of `last` is narrow enough to be the first columns of that of `first`,
/// as the values of a latent cache are of its keys.
bool mayShareRightOperand(const BoundGraph& bound, NodeId first, NodeId last);

/// A right operand that is shared is read along that first's summed axis in place of the columns.
/// If it is the first columns of that first's right operand, the two then map to the same
/// operation. Otherwise the placement is of no use.
Placement placeContractions(const BoundGraph& bound, const Segment& segment,
                            const ContractionChain& chain, llvm::ArrayRef<Axis> axes,
                            const SharedRights& shared);

/// Whether each element of `user` comes from one element of `operand`, and no two from the same.
/// An epilogue is a chain of such ops.
bool followsElementwise(const BoundGraph& bound, NodeId user, NodeId operand);

}  // namespace fusewright
