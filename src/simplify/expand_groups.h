// Prepares each grouped matmul for a main loop, or spells it in ordinary matmuls.
#pragma once

#include "ir/graph.h"
#include "simplify/rewrite_context.h"

namespace fusewright {

/// The grouped matmuls that remain have valid ends of i32, and are all for a GPU's main loops.
Graph expandGroups(const Graph& graph, RewriteContext& context);

}  // namespace fusewright
