// Spells each Search as an unrolled binary search, whose steps are gathers.
#pragma once

#include "ir/graph.h"
#include "simplify/rewrite_context.h"

namespace fusewright {

Graph expandSearches(const Graph& graph, RewriteContext& context);

}  // namespace fusewright
