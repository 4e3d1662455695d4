// Chooses what each attention kernel computes beside its two products.
#pragma once

#include "indexing/bound_graph.h"
#include "ir/segment.h"

namespace fusewright {

/// Each stays alone. `outputs` are written to memory in any case, and so must be all that these
/// read.
std::vector<Segment> seedAttention(const BoundGraph& bound, llvm::ArrayRef<NodeId> outputs);

}  // namespace fusewright
