// Folds the constant factors in a function of attention's scores into multiply-adds:
//
//     exp2((s * c - lse) * log2e)     becomes    exp2(fma(s, c * log2e, lse * -log2e))
//     p * (dp - delta) * c            becomes    p * fma(dp, c, delta * -c)
//
// A kernel computes `lse * -log2e` once for each row, so each score takes 3 of those 6 ops.
#pragma once

#include <map>
#include <set>

#include "ops/graph_builder.h"
#include "simplify/find_attention.h"

namespace fusewright {

/// It adds the new nodes to the builder, and leaves the old ones to die. The scores are the results
/// of the Contract nodes from `first_node` on.
class FactorFolder {
 public:
  FactorFolder(GraphBuilder& builder, NodeId first_node)
      : builder_(builder), first_node_(first_node) {}

  /// The values that one folder gives share their common parts.
  Value fold(const Value& value) { return scaled(builder_.idOf(value), 1); }
  /// No factor passes through this value, and the op that computes it stays as it is.
  void keep(const Value& value) { kept_.insert(builder_.idOf(value)); }

 private:
  /// A value, and the factor that it still lacks.
  struct Unscaled {
    Value value;
    double factor = 1;
  };

  const Graph& graph() const { return builder_.graph(); }
  bool isMadeFromScores(NodeId id);
  bool isFoldable(NodeId id);
  std::optional<Scaling> constantFactorOf(const Node& node) const;
  std::optional<int> scoresOfSum(const Node& node);
  std::optional<int> shownOperand(const Node& node) const;
  bool absorbsFactors(NodeId id);

  Value scaled(NodeId id, double factor);
  Value buildScaled(NodeId id, double factor);
  Value scaledSum(NodeId id, int side, double factor);
  Unscaled unscaled(NodeId id);
  Value withOperand(NodeId id, int side, const Value& operand);

  GraphBuilder& builder_;
  NodeId first_node_;
  std::set<NodeId> kept_;
  std::map<NodeId, bool> is_made_from_scores_;
  std::map<std::pair<NodeId, double>, Value> scaled_;
};

}  // namespace fusewright
