// Finds attention's backward pass, written as ordinary ops. With scores of the shape [L, S]:
//
//     p  = exp(logits(q k^T) - lse)         dp = do v^T         ds = f(p, dp, ...)
//     dq = ds k                             dk = ds^T q         dv = p^T do
//
// The pass knows none of these formulas but the first. Any pointwise function f will do, and any
// matmuls that take the results. Other users, such as the sum that gives a bias its gradient, read
// them from memory.
#pragma once

#include "simplify/find_attention.h"

namespace fusewright {

/// A matmul that has a function of the weights as one operand.
struct GradientProduct {
  NodeId matmul = 0;
  /// Which operand that is.
  int side = 0;
  /// It sums along L, and so has a result for each key. Otherwise it sums along S.
  bool sums_queries = false;
};

struct AttentionGradient {
  /// Its `path` leads from the first matmul to the logits. Its other fields are not set.
  WrittenAttention scores;
  NodeId exponential = 0;
  /// All values with an element for each score, in ascending order. One or two are matmuls.
  std::vector<NodeId> inner;
  /// Those of them that are outputs, or that the rest of the graph uses, in ascending order.
  /// Nothing in the match is made from those users.
  std::vector<NodeId> stored;
  /// In ascending order.
  std::vector<GradientProduct> products;
  /// Every product's operand is zero where the exponential is, unless a factor is not finite.
  bool vanishes_with_weights = false;
};

/// The graph must be simplified.
std::vector<AttentionGradient> findAttentionGradients(const Graph& graph, const Uses& uses);

}  // namespace fusewright
