// The canonical form of extents: sums, products, values and text.
#include "fusewright/extent.h"

#include <algorithm>

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "sizes/polynomial.h"
#include "support/checked_math.h"

namespace fusewright {

struct Extent::Terms {
  TermList list;
};

namespace {

// These limits are far beyond any real shape. They keep the cost and the recursion depth of every
// operation small, where a few squarings would otherwise fill the memory.
constexpr size_t max_terms = 256;
constexpr size_t max_atom_characters = 4096;

bool sameFactors(const Term& a, const Term& b) {
  const auto same = [](const AtomRef& x, const AtomRef& y) { return x == y || x->text == y->text; };
  return std::equal(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(), same);
}

/// Graded lexicographic order, on which polynomial division relies.
bool termBefore(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::lexicographical_compare(a.factors.begin(), a.factors.end(), b.factors.begin(),
                                      b.factors.end(), atomBefore);
}

TermList combineLikeTerms(TermList terms) {
  llvm::sort(terms, termBefore);
  TermList combined;
  for (Term& term : terms) {
    if (!combined.empty() && sameFactors(combined.back(), term))
      combined.back().coefficient = checkedAdd(combined.back().coefficient, term.coefficient);
    else
      combined.push_back(std::move(term));
  }
  llvm::erase_if(combined, [](const Term& term) { return term.coefficient == 0; });
  return combined;
}

void checkComplexity(llvm::ArrayRef<Term> terms) {
  size_t characters = 0;
  for (const Term& term : terms) {
    for (const AtomRef& factor : term.factors) characters += factor->text.size();
  }
  if (terms.size() > max_terms || characters > max_atom_characters)
    throwUserError(
        "an extent is too complex: it has more than {} terms or {} characters; use a constant "
        "or a named size for part of it",
        max_terms, max_atom_characters);
}

bool isIdentifier(const std::string& name) {
  const auto allowed = [](char c) { return llvm::isAlnum(c) || c == '_' || !llvm::isASCII(c); };
  return !name.empty() && !llvm::isDigit(name.front()) && llvm::all_of(name, allowed);
}

int64_t evaluateAtom(const ExtentAtom& atom, const Sizes& sizes) {
  if (atom.kind == ExtentAtom::Kind::Name) {
    const auto found = sizes.find(atom.text);
    if (found == sizes.end()) throwUserError("the size '{}' has no value; give it one", atom.text);
    return found->second;
  }
  llvm::SmallVector<int64_t, 2> values;
  for (const Extent& argument : atom.arguments) values.push_back(argument.evaluate(sizes));
  if (atom.kind == ExtentAtom::Kind::Min) return *llvm::min_element(values);
  if (atom.kind == ExtentAtom::Kind::Max) return *llvm::max_element(values);
  if (values[1] == 0)
    throwUserError("the extent {} divides by zero; make {} positive", atom.text,
                   atom.arguments[1].str());
  // Dividing by -1 is the one division that can overflow.
  return values[1] == -1 ? checkedMul(values[0], -1) : floorDiv(values[0], values[1]);
}

/// The term without its sign. `negated` says that a unary minus will stand before it.
std::string magnitudeText(const Term& term, bool negated) {
  const auto bits = static_cast<uint64_t>(term.coefficient);
  const uint64_t magnitude = term.coefficient < 0 ? 0 - bits : bits;
  llvm::SmallVector<std::string, 4> factor_texts;
  if (magnitude != 1 || term.factors.empty()) factor_texts.push_back(std::to_string(magnitude));
  const bool alone = !negated && factor_texts.size() + term.factors.size() == 1;
  for (const AtomRef& factor : term.factors) {
    const bool bracket = factor->kind == ExtentAtom::Kind::Quotient && !alone;
    factor_texts.push_back(bracket ? "(" + factor->text + ")" : factor->text);
  }
  return llvm::join(factor_texts, " * ");
}

}  // namespace

llvm::ArrayRef<Term> ExtentAlgebra::variableTerms(const Extent& extent) {
  if (!extent.terms_) return {};
  return extent.terms_->list;
}

TermList ExtentAlgebra::allTerms(const Extent& extent) {
  TermList terms(variableTerms(extent));
  if (extent.constant_ != 0) terms.push_back({extent.constant_, {}});
  return terms;
}

Extent ExtentAlgebra::sum(TermList terms) {
  terms = combineLikeTerms(std::move(terms));
  Extent extent;
  if (!terms.empty() && terms.back().factors.empty())
    extent.constant_ = terms.pop_back_val().coefficient;
  if (terms.empty()) return extent;
  checkComplexity(terms);
  extent.terms_ = std::make_shared<const Extent::Terms>(Extent::Terms{std::move(terms)});
  return extent;
}

Extent ExtentAlgebra::of(ExtentAtom atom) {
  return sum({Term{1, {std::make_shared<const ExtentAtom>(std::move(atom))}}});
}

Extent Extent::named(const std::string& name) {
  if (!isIdentifier(name))
    throwUserError("'{}' cannot name a size; use letters, digits and _, and no digit first", name);
  return ExtentAlgebra::of({.kind = ExtentAtom::Kind::Name, .text = name});
}

std::optional<int64_t> Extent::constant() const {
  if (terms_) return std::nullopt;
  return constant_;
}

int64_t Extent::evaluate(const Sizes& sizes) const {
  int64_t total = constant_;
  for (const Term& term : ExtentAlgebra::variableTerms(*this)) {
    int64_t product = term.coefficient;
    for (const AtomRef& factor : term.factors)
      product = checkedMul(product, evaluateAtom(*factor, sizes));
    total = checkedAdd(total, product);
  }
  return total;
}

std::string Extent::str() const {
  if (!terms_) return std::to_string(constant_);
  TermList terms = ExtentAlgebra::allTerms(*this);
  // "3 - n" reads better than "-n + 3".
  std::stable_partition(terms.begin(), terms.end(),
                        [](const Term& term) { return term.coefficient > 0; });
  const bool negated = terms.front().coefficient < 0;
  std::string text = (negated ? "-" : "") + magnitudeText(terms.front(), negated);
  for (const Term& term : llvm::drop_begin(terms))
    text += (term.coefficient < 0 ? " - " : " + ") + magnitudeText(term, false);
  return text;
}

bool operator==(const Extent& a, const Extent& b) {
  if (ExtentAlgebra::constantTerm(a) != ExtentAlgebra::constantTerm(b)) return false;
  const llvm::ArrayRef<Term> left = ExtentAlgebra::variableTerms(a);
  const llvm::ArrayRef<Term> right = ExtentAlgebra::variableTerms(b);
  const auto same = [](const Term& x, const Term& y) {
    return x.coefficient == y.coefficient && sameFactors(x, y);
  };
  return left.data() == right.data() ||
         std::equal(left.begin(), left.end(), right.begin(), right.end(), same);
}

Extent operator+(const Extent& a, const Extent& b) {
  if (a.constant() && b.constant()) return checkedAdd(*a.constant(), *b.constant());
  if (a.constant() == 0) return b;
  if (b.constant() == 0) return a;
  TermList terms = ExtentAlgebra::allTerms(a);
  terms.append(ExtentAlgebra::allTerms(b));
  return ExtentAlgebra::sum(std::move(terms));
}

Extent operator-(const Extent& a, const Extent& b) {
  return a + b * -1;
}

Extent operator*(const Extent& a, const Extent& b) {
  if (a.constant() && b.constant()) return checkedMul(*a.constant(), *b.constant());
  if (a.constant() == 1) return b;
  if (b.constant() == 1) return a;
  const TermList right_terms = ExtentAlgebra::allTerms(b);
  TermList products;
  for (const Term& left : ExtentAlgebra::allTerms(a)) {
    for (const Term& right : right_terms) {
      Term product{checkedMul(left.coefficient, right.coefficient), {}};
      std::merge(left.factors.begin(), left.factors.end(), right.factors.begin(),
                 right.factors.end(), std::back_inserter(product.factors), atomBefore);
      products.push_back(std::move(product));
    }
  }
  return ExtentAlgebra::sum(std::move(products));
}

}  // namespace fusewright
