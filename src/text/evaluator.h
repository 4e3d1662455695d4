// Evaluates the expressions of .fuse text, adding their nodes to a fusion.
#pragma once

#include "llvm/ADT/StringMap.h"
#include "text/located.h"
#include "text/subscript.h"
#include "text/syntax.h"
#include "text/term.h"

namespace fusewright::text {

class Evaluator {
 public:
  explicit Evaluator(FusionBuilder& builder) : builder_(builder) {}

  Term evaluate(const Expression& expression);

  /// Binds the name to the term, in place of any earlier binding.
  void define(std::string_view name, const Term& term) { scope_.insert_or_assign(name, term); }
  /// The term that the name is bound to, or null.
  const Term* find(std::string_view name) const;

  template <class Action>
  auto at(SourceLocation location, const Action& action) {
    return buildAt(builder_, location, action);
  }

 private:
  Term::Content content(const Expression& expression);
  Term::Content lookUp(const Token& name) const;
  Term::Content list(const Expression& expression);
  Term::Content unary(const Expression& expression);
  Term::Content chain(const Expression& expression);
  Term::Content applyOperator(const Token& symbol, llvm::ArrayRef<Term> operands);
  Term::Content call(const Expression& expression);
  Term::Content attribute(const Expression& expression);
  Term::Content subscript(const Expression& expression);
  Term::Content itemOfList(const std::vector<Term>& items, const Expression& expression);
  Index index(const Expression& expression);

  FusionBuilder& builder_;
  llvm::StringMap<Term> scope_;
};

}  // namespace fusewright::text
