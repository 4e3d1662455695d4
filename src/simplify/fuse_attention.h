// Turns written-out attention into a chain of contractions, where a kernel covers its needs.
#pragma once

#include "simplify/find_attention.h"
#include "simplify/rewrite_context.h"

namespace fusewright {

/// As `whyUnsupported`, for the attention's two products.
std::optional<std::string> whyNotFused(const Graph& graph, const WrittenAttention& attention,
                                       RewriteContext& context);

/// Expects a simplified graph. It leaves the written-out nodes behind as dead code.
Graph fuseAttention(const Graph& graph, RewriteContext& context);

}  // namespace fusewright
