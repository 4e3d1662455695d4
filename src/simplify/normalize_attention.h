// Rewrites the other forms of attention into the plain one, which `fuseAttention` takes.
#pragma once

#include "ir/graph.h"
#include "simplify/rewrite_context.h"

namespace fusewright {

/// Expects a simplified graph, and returns one. An attention that cannot be fused stays as it is
/// written, with all its roundings.
Graph normalizeAttention(const Graph& graph, RewriteContext& context);

}  // namespace fusewright
