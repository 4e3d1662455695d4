// Turns a scatter of whole rows into a constant tensor into a gather, which fuses with its users.
// A mixture of experts puts its rows back in order with such a scatter.
#pragma once

#include "ir/graph.h"
#include "simplify/rewrite_context.h"

namespace fusewright {

/// Only the numbers of the rows are still scattered.
Graph invertScatters(const Graph& graph, RewriteContext& context);

}  // namespace fusewright
