// Spells the block-scaled matmuls that no main loop takes as matmuls of scaled f32 operands.
#pragma once

#include "ir/graph.h"
#include "simplify/rewrite_context.h"

namespace fusewright {

Graph expandBlockScales(const Graph& graph, RewriteContext& context);

}  // namespace fusewright
