// Finds attention that is written out: a matmul, pointwise ops, a softmax and a matmul.
#pragma once

#include "simplify/softmax_forms.h"

namespace fusewright {

/// A match. Nothing outside it uses any of its values that have an element for each score.
struct WrittenAttention {
  /// The first matmul, and then the nodes that make the logits from it, in ascending order.
  std::vector<NodeId> path;
  /// The softmax's statistics, which may have other users.
  NodeId max = 0;
  NodeId sum = 0;
  /// The nodes before the output that are computed from the statistics, in ascending order. They
  /// must be moved behind the fused attention.
  std::vector<NodeId> early_users;
  /// The second matmul.
  NodeId output = 0;
  /// The weights are zero where the softmax is NaN.
  bool zeroes_nans = false;
  /// Set if the softmax is written in another way than `softmax` writes it. `max` is then its first
  /// statistic, and `sum` has no meaning.
  std::optional<SoftmaxForm> form;
};

/// Matches the attention whose second matmul is `output`. The graph must be simplified, and have
/// been through `fuseStatistics`.
OrObstacle<WrittenAttention> matchAttention(const Graph& graph, const Uses& uses, NodeId output);

std::vector<WrittenAttention> findAttentionOfAnyForm(const Graph& graph);

/// The *plain* form has the softmax as `softmax` writes it, and matmuls without a bias.
bool isPlain(const Graph& graph, const WrittenAttention& attention);

/// Finds only the plain form.
std::vector<WrittenAttention> findAttention(const Graph& graph);

/// If the node is a float constant or a view of one, returns that number.
std::optional<double> uniformValue(const Graph& graph, NodeId id);

struct Scaling {
  NodeId operand = 0;
  /// The factor or the divisor.
  double constant = 1;
};

/// Set if the node multiplies or divides a value by a float constant.
std::optional<Scaling> scalingOf(const Graph& graph, const Node& node);

}  // namespace fusewright
