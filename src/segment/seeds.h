// Seeds: the finest cut of a graph into segments, which the segmenter then merges.
#pragma once

#include <vector>

#include "indexing/bound_graph.h"
#include "ir/segment.h"

namespace fusewright {

/// Segments with one result each, in dependency order, that compute the outputs. Each is a small
/// tree with at most one reduction or scan, at its root, so some scheduler entry always accepts it.
/// A value with one user goes with that user, and a cheap one is computed again by each. An opaque
/// call, a product and a chain of contractions are each a segment of their own.
std::vector<Segment> seedSegments(const BoundGraph& bound, llvm::ArrayRef<NodeId> outputs);

/// The node at which a seed runs, among the others. That is its first result, but a chain runs no
/// earlier than its last contraction.
NodeId placeOf(const Graph& graph, const Segment& seed);

/// The values that a segment reads from memory, in ascending order.
std::vector<NodeId> inputsOf(const BoundGraph& bound, const Segment& segment);

}  // namespace fusewright
