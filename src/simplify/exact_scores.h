// Builds the function of an attention's scores anew, as a kernel computes it.
#pragma once

#include <map>

#include "simplify/find_attention.h"
#include "simplify/fold_factors.h"
#include "simplify/graph_rebuilder.h"
#include "simplify/hidden_keys.h"
#include "simplify/rewrite_context.h"

namespace fusewright {

/// The scores come from Contract nodes, and stay in f32 unless their roundings matter. The forward
/// and the backward pass both decide that from the path to the logits, and so get the same weights.
class ExactScores {
 public:
  /// Only the attention's `path` is used. Any other node that is added loses its roundings to
  /// `operand_type`, as the gradient of the weights does.
  ExactScores(GraphRebuilder& rebuilder, const WrittenAttention& attention, RewriteTarget target,
              DType operand_type = DType::F32);

  bool keepsRoundings() const { return keeps_roundings_; }
  bool comparesScores() const { return compares_scores_; }
  std::optional<HiddenKeys> hiddenKeys() const;

  /// The new version of a node that has been set or added.
  Value operator[](NodeId id) const { return values_.at(id); }
  /// The f32 product of two operands that `multiplied_in` holds exactly. It starts a chain.
  Value contract(NodeId matmul, const Value& left, const Value& right, DType multiplied_in) const;
  /// Takes the f32 result of a matmul, and rounds it if that matters.
  void setProduct(NodeId matmul, const Value& scores);
  /// Adds a view or an elementwise op, after those of its operands that depend on the scores.
  void add(NodeId id);
  /// The same for the softmax's exponential, which becomes the one that the forward kernel uses.
  void addExponential(NodeId id);
  /// A value that is made from the scores, in fewer ops where that is safe (fold_factors.h).
  Value folded(const Value& value) { return folder_ ? folder_->fold(value) : value; }

 private:
  void keepDifferences(NodeId exponent);
  DType widenedAt(NodeId id) const;
  Value exactOf(NodeId id) const;
  std::optional<double> reciprocalFor(const Node& node) const;

  GraphRebuilder& rebuilder_;
  const Graph& graph_;
  const WrittenAttention& attention_;
  bool compares_scores_;
  bool keeps_roundings_;
  /// The scores are in f32 wherever they were rounded to this.
  DType widened_;
  /// The same for the values that do not lead to the logits.
  DType widened_elsewhere_;
  std::map<NodeId, Value> values_;
  std::optional<FactorFolder> folder_;
};

}  // namespace fusewright
