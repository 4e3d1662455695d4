// Turns written-out attention into Scores and Attention nodes, where a kernel covers its needs.
#pragma once

#include "ir/graph.h"
#include "simplify/rewrite_context.h"

namespace fusewright {

/// Expects a simplified graph. It leaves the written-out nodes behind as dead code.
Graph fuseAttention(const Graph& graph, RewriteContext& context);

}  // namespace fusewright
