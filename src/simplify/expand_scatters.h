// Chooses how each accumulating scatter runs, so that a call gives the same bits every time.
#pragma once

#include "ir/graph.h"
#include "simplify/rewrite_context.h"

namespace fusewright {

/// Afterwards, a graph for a GPU accumulates only sums, maxima and minima of integers.
Graph expandScatters(const Graph& graph, RewriteContext& context);

}  // namespace fusewright
