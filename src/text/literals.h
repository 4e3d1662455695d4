// Reads and writes literals, and does the arithmetic on them that needs no nodes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/syntax.h"
#include "text/term.h"

namespace fusewright::text {

/// The value of a number with or without a minus sign, a string, `[]`, a dtype, or a word such as
/// `true`. Nothing for any other expression.
std::optional<Term> literalTerm(const Expression& expression);

/// Computes an operator on literals and extents while parsing. Returns nothing if the result needs
/// a node.
std::optional<Term::Content> foldOperator(Op op, llvm::ArrayRef<Term> operands);

/// Text that evaluates to the same bits, the payload of a NaN included.
std::string literalText(const Scalar& value);

/// These convert between a string and its spelling in .fuse text, which has quotes and escapes.
std::string escape(std::string_view text);
std::string unescape(std::string_view spelling);

}  // namespace fusewright::text
