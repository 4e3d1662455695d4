#include "simplify/fold_factors.h"

#include <cmath>

namespace fusewright {
namespace {

/// A factor beyond this range may be there to keep a value from overflowing or underflowing.
bool isModerate(double factor) {
  return std::abs(factor) >= 0x1p-20 && std::abs(factor) <= 0x1p20;
}

Value times(const Value& value, double factor) {
  return factor == 1 ? value : value * factor;
}

}  // namespace

bool FactorFolder::isMadeFromScores(NodeId id) {
  if (id < first_node_) return false;
  const auto known = is_made_from_scores_.find(id);
  if (known != is_made_from_scores_.end()) return known->second;
  const Node& node = graph()[id];
  const auto is_made = [&](NodeId operand) { return isMadeFromScores(operand); };
  return is_made_from_scores_[id] =
             node.kind == NodeKind::Contract || llvm::any_of(node.operands, is_made);
}

bool FactorFolder::isFoldable(NodeId id) {
  return isMadeFromScores(id) && graph()[id].dtype == DType::F32 && !kept_.contains(id);
}

std::optional<Scaling> FactorFolder::constantFactorOf(const Node& node) const {
  return node.is(Op::Mul) ? scalingOf(graph(), node) : std::nullopt;
}

/// Of a sum or a difference of the scores and another term, this gives the side of the scores.
std::optional<int> FactorFolder::scoresOfSum(const Node& node) {
  if (!node.is(Op::Add) && !node.is(Op::Sub)) return std::nullopt;
  const bool is_left = isMadeFromScores(node.operands[0]);
  if (is_left == isMadeFromScores(node.operands[1])) return std::nullopt;
  return is_left ? 0 : 1;
}

/// Of a `where` that fills in zero or an infinity, which no positive factor changes, this gives the
/// place of the other value.
std::optional<int> FactorFolder::shownOperand(const Node& node) const {
  if (!node.is(Op::Where)) return std::nullopt;
  for (const int side : {1, 2}) {
    const std::optional<double> fill = uniformValue(graph(), node.operands[side]);
    if (fill && (*fill == 0 || std::isinf(*fill))) return 3 - side;
  }
  return std::nullopt;
}

/// Whether the value times a factor takes no more ops for each score than the value itself.
bool FactorFolder::absorbsFactors(NodeId id) {
  if (!isFoldable(id)) return false;
  const Node& node = graph()[id];
  if (node.isView()) return absorbsFactors(node.operands[0]);
  if (const std::optional<int> side = shownOperand(node))
    return absorbsFactors(node.operands[*side]);
  if (constantFactorOf(node) || scoresOfSum(node)) return true;
  return node.is(Op::Mul) &&
         llvm::any_of(node.operands, [&](NodeId operand) { return absorbsFactors(operand); });
}

/// The node's value times the factor.
Value FactorFolder::scaled(NodeId id, double factor) {
  const auto known = scaled_.find({id, factor});
  if (known != scaled_.end()) return known->second;
  return scaled_.emplace(std::pair(id, factor), buildScaled(id, factor)).first->second;
}

Value FactorFolder::buildScaled(NodeId id, double factor) {
  // This is a copy, since adding nodes moves them.
  const Node node = graph()[id];
  if (!isMadeFromScores(id) || node.kind == NodeKind::Contract)
    return times(builder_.valueOf(id), factor);
  const auto with_factor_on = [&](int side) {
    return withOperand(id, side, scaled(node.operands[side], factor));
  };
  if (node.isView()) return with_factor_on(0);
  if (isFoldable(id)) {
    const std::optional<Scaling> scaling = constantFactorOf(node);
    if (scaling && (factor != 1 || absorbsFactors(scaling->operand)) &&
        isModerate(factor * scaling->constant))
      return scaled(scaling->operand, factor * scaling->constant);
    if (const std::optional<int> side = scoresOfSum(node)) return scaledSum(id, *side, factor);
    if (const std::optional<int> side = shownOperand(node); side && factor > 0)
      return with_factor_on(*side);
    for (const int side : {1, 0}) {
      if (node.is(Op::Mul) && absorbsFactors(node.operands[side])) return with_factor_on(side);
    }
  }
  return times(withOperand(id, 0, scaled(node.operands[0], 1)), factor);
}

/// The operand on this side is the one that is made from the scores.
Value FactorFolder::scaledSum(NodeId id, int side, double factor) {
  const Node sum = graph()[id];
  const double signs[] = {1, sum.is(Op::Sub) ? -1.0 : 1.0};
  const Unscaled scores = unscaled(sum.operands[side]);
  if (factor == 1 && scores.factor == 1) return withOperand(id, side, scores.value);
  const Value term = times(builder_.valueOf(sum.operands[1 - side]), signs[1 - side] * factor);
  return fma(scores.value, signs[side] * scores.factor * factor, term);
}

/// Takes a last constant factor out of a node that is made from the scores.
FactorFolder::Unscaled FactorFolder::unscaled(NodeId id) {
  const Node node = graph()[id];
  const std::optional<Scaling> scaling = constantFactorOf(node);
  if (scaling && isModerate(scaling->constant))
    return {scaled(scaling->operand, 1), scaling->constant};
  const std::optional<int> side = node.isView() ? 0 : shownOperand(node);
  if (side && isFoldable(node.operands[*side])) {
    const Unscaled inner = unscaled(node.operands[*side]);
    if (inner.factor > 0) return {withOperand(id, *side, inner.value), inner.factor};
  }
  return {scaled(id, 1), 1};
}

/// The node with this operand, and with its other operands folded too.
Value FactorFolder::withOperand(NodeId id, int side, const Value& operand) {
  Node node = graph()[id];
  for (const auto& [place, own] : llvm::enumerate(node.operands))
    own = builder_.idOf(std::cmp_equal(place, side) ? operand : scaled(own, 1));
  const bool is_unchanged = node.operands == graph()[id].operands;
  return is_unchanged ? builder_.valueOf(id) : builder_.add(std::move(node));
}

}  // namespace fusewright
