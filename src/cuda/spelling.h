// How names, types, constants and elementwise ops are written in CUDA source.
#pragma once

#include <string>
#include <string_view>

#include "lower/kernel.h"

namespace fusewright {

/// The text of an expression.
struct Expression {
  std::string text;
  /// It has an operator outside any brackets.
  bool compound = false;

  std::string asOperand() const { return compound ? "(" + text + ")" : text; }
};

/// Letters, digits and single underscores from any text, starting with a letter; or else
/// `fallback`.
std::string identifierFrom(std::string_view text, std::string_view fallback);

std::string typeName(const Variable& variable);

/// The member of a state that holds a part.
std::string_view partName(Combiner combiner, int part);

Expression literal(const Scalar& value, DType dtype);

/// The expression for an elementwise op. `operand_type` is the dtype of its first operand.
Expression elementwise(const Operation& operation, DType operand_type,
                       llvm::ArrayRef<Expression> operands);

}  // namespace fusewright
