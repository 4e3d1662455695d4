#include "indexing/predicate.h"

namespace fusewright {

void Predicate::requireLess(const IndexExpr& a, const IndexExpr& b) {
  const IndexExpr difference = a - b;
  if (difference.max() >= 0) requireNegative(difference);
}

void Predicate::requireNegative(const IndexExpr& expr) {
  for (IndexExpr& known : negatives_) {
    if (known.terms() != expr.terms()) continue;
    const Quantity excess = expr.constant() - known.constant();
    if (excess.highest() <= 0) return;
    if (excess.lowest() < 0) continue;
    known = expr;
    return;
  }
  negatives_.push_back(expr);
}

void Predicate::require(const Predicate& other) {
  for (const IndexExpr& expr : other.negatives_) requireNegative(expr);
}

bool Predicate::never() const {
  return llvm::any_of(negatives_, [](const IndexExpr& expr) { return expr.min() >= 0; });
}

Dependencies Predicate::dependencies() const {
  Dependencies all = 0;
  for (const IndexExpr& expr : negatives_) all |= expr.dependencies();
  return all;
}

bool Predicate::isIndirect() const {
  return llvm::any_of(negatives_, [](const IndexExpr& expr) { return expr.isIndirect(); });
}

Predicate Predicate::substituted(Substitution& substitution) const {
  Predicate result;
  for (const IndexExpr& expr : negatives_) result.requireLess(substitution(expr), 0);
  return result;
}

}  // namespace fusewright
