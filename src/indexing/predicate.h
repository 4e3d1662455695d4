// Conditions on indices.
#pragma once

#include "indexing/index_expr.h"

namespace fusewright {

/// A conjunction of conditions of the form `expression < 0`. With no condition, it always holds.
class Predicate {
 public:
  /// Adds `a < b`, unless their ranges or another condition already prove it.
  void requireLess(const IndexExpr& a, const IndexExpr& b);
  /// Adds `expr < 0` even if its range proves it.
  void requireNegative(const IndexExpr& expr);
  void require(const Predicate& other);

  llvm::ArrayRef<IndexExpr> negatives() const { return negatives_; }
  bool always() const { return negatives_.empty(); }
  bool never() const;
  Dependencies dependencies() const;
  bool isIndirect() const;
  Predicate substituted(Substitution& substitution) const;

  bool operator==(const Predicate&) const = default;

 private:
  llvm::SmallVector<IndexExpr, 0> negatives_;
};

}  // namespace fusewright
