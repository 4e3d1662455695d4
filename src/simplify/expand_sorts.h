// Spells each Sort in those that a kernel can compute: ascending sorts of integers.
#pragma once

#include "ir/graph.h"
#include "simplify/rewrite_context.h"

namespace fusewright {

Graph expandSorts(const Graph& graph, RewriteContext& context);

}  // namespace fusewright
