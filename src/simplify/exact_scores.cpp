#include "simplify/exact_scores.h"

#include <cmath>
#include <numbers>

#include "simplify/score_roundings.h"

namespace fusewright {

// In batch-invariant mode no rounding is left out, since the graph that a front end makes for
// another batch size may not allow the same.
ExactScores::ExactScores(GraphRebuilder& rebuilder, const WrittenAttention& attention,
                         RewriteTarget target, DType operand_type)
    : rebuilder_(rebuilder),
      graph_(rebuilder.graph()),
      attention_(attention),
      compares_scores_(fusewright::comparesScores(graph_, attention)),
      keeps_roundings_(target.batch_invariant || roundingsMatter(graph_, attention)),
      widened_(keeps_roundings_ ? DType::F32 : graph_[attention.path[0]].dtype),
      widened_elsewhere_(target.batch_invariant ? DType::F32 : operand_type) {
  // Not every CPU has a multiply-add.
  if (!target.is_cpu && !keeps_roundings_)
    folder_.emplace(rebuilder.builder(), rebuilder.builder().graph().size());
}

std::optional<HiddenKeys> ExactScores::hiddenKeys() const {
  return findHiddenKeys(graph_, attention_, widened_, rebuilder_.builder(), rebuilder_.newIds());
}

Value ExactScores::contract(NodeId matmul, const Value& left, const Value& right,
                            DType multiplied_in) const {
  Shape shape = left.shape();
  shape.back() = right.shape().back();
  return rebuilder_.builder().add({.kind = NodeKind::Contract,
                                   .shape = shape,
                                   .multiplied_in = multiplied_in,
                                   .name = graph_[matmul].name,
                                   .location = graph_[matmul].location},
                                  {cast(left, DType::F32), cast(right, DType::F32)});
}

void ExactScores::setProduct(NodeId matmul, const Value& scores) {
  const DType dtype = graph_[matmul].dtype;
  values_.emplace(matmul, dtype == widenedAt(matmul) ? scores : cast(scores, dtype));
}

void ExactScores::add(NodeId id) {
  values_.emplace(id, exactOf(id));
}

void ExactScores::addExponential(NodeId id) {
  const Node& node = graph_[id];
  if (folder_ && hasFiniteTerms(graph_, attention_)) keepDifferences(node.operands[0]);
  if (!node.is(Op::Exp)) return add(id);
  values_.emplace(id, fastExp2(values_.at(node.operands[0]) * std::numbers::log2e));
}

/// Keeps factors out of the subtractions that lead from the logits to this exponent.
void ExactScores::keepDifferences(NodeId exponent) {
  if (!values_.contains(exponent) || llvm::is_contained(attention_.path, exponent)) return;
  if (graph_[exponent].is(Op::Sub)) folder_.value().keep(values_.at(exponent));
  for (const NodeId operand : graph_[exponent].operands) keepDifferences(operand);
}

DType ExactScores::widenedAt(NodeId id) const {
  return llvm::is_contained(attention_.path, id) ? widened_ : widened_elsewhere_;
}

Value ExactScores::exactOf(NodeId id) const {
  Node node = graph_[id];
  const DType widened = widenedAt(id);
  std::vector<Value> operands;
  for (const NodeId used : node.operands) {
    const Value operand = values_.contains(used) ? values_.at(used) : rebuilder_.valueOf(used);
    operands.push_back(operand.dtype() == widened ? cast(operand, DType::F32) : operand);
  }
  if (node.dtype == widened) node.dtype = DType::F32;
  if (node.is(Op::Cast)) return cast(operands[0], node.dtype);
  if (const std::optional<double> factor = reciprocalFor(node))
    return broadcast(operands[0] * *factor, node.shape);
  return rebuilder_.builder().add(std::move(node), operands);
}

/// Of a constant divisor. A division would take longer than the rest of a score's softmax.
std::optional<double> ExactScores::reciprocalFor(const Node& node) const {
  if (compares_scores_ || !node.is(Op::Div) || node.dtype != DType::F32) return std::nullopt;
  const double reciprocal = 1 / uniformValue(graph_, node.operands[1]).value_or(NAN);
  return std::isnormal(static_cast<float>(reciprocal)) ? std::optional(reciprocal) : std::nullopt;
}

}  // namespace fusewright
