// The functions that .fuse text can call.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "llvm/ADT/ArrayRef.h"
#include "text/lexer.h"
#include "text/term.h"

namespace fusewright::text {

struct FunctionRow {
  /// The name, parameters and defaults in .fuse syntax, such as "softmax(x, axis=-1)".
  std::string signature;
  /// What the function gives, in one line. It is the docstring in Python.
  std::string summary;
  /// Builds a call of the function from one term for each parameter.
  std::function<Term::Content(FusionBuilder&, llvm::ArrayRef<Term>)> build;
};

/// The elementwise ops, the casts and all the others.
const std::vector<FunctionRow>& functionTable();

/// Builds one of Python's operators, such as `+`, or folds it if its operands are literals.
Term::Content applyOperator(FusionBuilder& builder, std::string_view symbol,
                            llvm::ArrayRef<Term> operands);

struct CallArgument {
  std::optional<Token> keyword;
  Term term;
};

/// Finds the function, matches the arguments to its parameters as Python does, and builds it.
Term::Content callFunction(FusionBuilder& builder, const Token& name,
                           llvm::ArrayRef<CallArgument> arguments);

}  // namespace fusewright::text
