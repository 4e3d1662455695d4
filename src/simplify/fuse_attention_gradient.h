// Turns attention's backward pass into chains of contractions, where a kernel covers its needs.
#pragma once

#include "ir/graph.h"
#include "simplify/rewrite_context.h"

namespace fusewright {

/// Each chain computes the scores anew, so that none pass through memory. As a rule there are two:
/// one for the gradients of the keys and the values, and one for that of the queries.
///
/// Expects a simplified graph. It leaves the written-out nodes behind as dead code.
Graph fuseAttentionGradients(const Graph& graph, RewriteContext& context);

}  // namespace fusewright
