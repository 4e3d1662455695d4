// Elementwise ops that are spelled in other ops when they are built.
#pragma once

#include <optional>

#include "ops/promotion.h"

namespace fusewright {

/// Operands that are promoted and widened once, so that a formula of them rounds once.
class Widened {
 public:
  /// `result` is the dtype that the formula is for.
  Widened(llvm::ArrayRef<Value> operands, DType result);

  const Value& operator[](size_t position) const { return operands_[position]; }
  DType result() const { return result_; }
  /// A number in the dtype of the operands.
  Value number(double value) const;
  /// Rounds the formula's value to the result's dtype.
  Value round(const Value& value) const;

  /// exp(x) and a / b. They use the fast, approximate ops if the result is too narrow to show their
  /// error.
  Value exponential(const Value& x) const;
  Value quotient(const Value& a, const Value& b) const;

 private:
  ValueList operands_;
  DType result_;
};

/// The dtype that the operands of a table row promote to. Throws if the op does not take it.
DType operandTypeFor(Op op, llvm::ArrayRef<Value> operands);

/// Builds a FUSEWRIGHT_DERIVED op of elementwise.def from primitives.
Value expandDerived(Op op, llvm::ArrayRef<Value> operands);

/// Builds a primitive op whose operands promote to the complex `dtype`, from ops on real numbers.
Value expandComplex(Op op, llvm::ArrayRef<Value> operands, DType dtype);

/// Builds `pow` from products, roots and quotients, if the exponent is one of the constants for
/// which eager PyTorch has a shortcut.
std::optional<Value> expandPow(const Value& base, const Value& exponent);

}  // namespace fusewright
