// Seeds for contractions. Each has one chain of them (see indexing/contraction_placement.h), the
// ops between them, the cheap ops that make their operands, and an epilogue. It merges with no
// other.
#pragma once

#include "indexing/bound_graph.h"
#include "ir/segment.h"

namespace fusewright {

/// A seed for each chain of the graph. `outputs` must be in memory.
std::vector<Segment> seedContractions(const BoundGraph& bound, llvm::ArrayRef<NodeId> outputs);

}  // namespace fusewright
