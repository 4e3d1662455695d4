// Turns written-out attention into Scores and Attention nodes, where a kernel covers its needs.
#pragma once

#include "simplify/find_attention.h"
#include "simplify/rewrite_context.h"

namespace fusewright {

/// Lists the features that the attention requires, and those that each implementation supports and
/// lacks. Returns nothing if one implementation has them all.
std::optional<std::string> whyNotFused(const Graph& graph, const WrittenAttention& attention,
                                       RewriteContext& context);

/// Expects a simplified graph. It leaves the written-out nodes behind as dead code.
Graph fuseAttention(const Graph& graph, RewriteContext& context);

}  // namespace fusewright
