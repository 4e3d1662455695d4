// Finds what looks like attention but has not been fused, and says why.
#pragma once

#include "ir/graph.h"
#include "simplify/rewrite_context.h"

namespace fusewright {

struct UnfusedAttention {
  /// The second matmul.
  NodeId output = 0;
  /// Such as "dropout (model.py:9) stands between the softmax and the second matmul".
  std::string reason;
};

/// Looks for a softmax between two matmuls, with nearly any ops on the way. The graph must be
/// simplified, and have been through `fuseAttention`.
std::vector<UnfusedAttention> findUnfusedAttention(const Graph& graph, RewriteContext& context);

/// Adds a sentence for each to the context's slow paths, and returns the graph as it is.
Graph reportUnfusedAttention(const Graph& graph, RewriteContext& context);

}  // namespace fusewright
