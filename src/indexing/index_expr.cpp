#include "indexing/index_expr.h"

#include <algorithm>
#include <numeric>

namespace fusewright {

IndexExpr::IndexExpr(const Atom& atom) {
  if (atom.min == atom.max && !atom.indirect)
    constant_ = atom.min.spelled(false);
  else
    terms_.push_back({&atom, 1});
}

Quantity IndexExpr::factorOf(const Atom& atom) const {
  for (const Term& term : terms_) {
    if (term.atom == &atom) return term.factor;
  }
  return 0;
}

Quantity IndexExpr::least() const {
  Quantity sum = constant_;
  for (const auto& [atom, factor] : terms_)
    sum = sum + factor * (factor.isNegative() ? atom->max : atom->min);
  return sum;
}

Quantity IndexExpr::most() const {
  Quantity sum = constant_;
  for (const auto& [atom, factor] : terms_)
    sum = sum + factor * (factor.isNegative() ? atom->min : atom->max);
  return sum;
}

int64_t IndexExpr::divisor() const {
  int64_t divisor = constant_.divisor();
  for (const Term& term : terms_) divisor = std::gcd(divisor, term.factor.divisor());
  return divisor;
}

Quantity IndexExpr::magnitude() const {
  // Generated code adds the positive and the negative terms in any order.
  Quantity positive = greaterOf(constant_, 0);
  Quantity negative = greaterOf(constant_ * -1, 0);
  for (const auto& [atom, factor] : terms_) {
    const Quantity reach = factor * greaterOf(atom->max, 1);
    if (factor.isNegative())
      negative = negative - reach;
    else
      positive = positive + reach;
  }
  return greaterOf(positive, negative);
}

Dependencies IndexExpr::dependencies() const {
  Dependencies all = 0;
  for (const Term& term : terms_) all |= term.atom->dependencies;
  return all;
}

bool IndexExpr::isIndirect() const {
  return llvm::any_of(terms_, [](const Term& term) { return term.atom->indirect; });
}

IndexExpr& IndexExpr::operator+=(const IndexExpr& other) {
  if (this == &other) return *this = other * 2;
  constant_ = constant_ + other.constant_;
  for (const Term& added : other.terms_) {
    Term* at = llvm::find_if(terms_, [&](const Term& t) { return t.atom->id >= added.atom->id; });
    if (at == terms_.end() || at->atom != added.atom) {
      terms_.insert(at, added);
      continue;
    }
    at->factor = at->factor + added.factor;
    if (at->factor == 0) terms_.erase(at);
  }
  return *this;
}

IndexExpr operator*(IndexExpr a, Quantity factor) {
  if (factor == 0) return {};
  a.constant_ = a.constant_ * factor;
  for (IndexExpr::Term& term : a.terms_) term.factor = term.factor * factor;
  return a;
}

llvm::hash_code hash_value(const IndexExpr& expr) {
  llvm::hash_code hash = llvm::hash_value(expr.constant_.value);
  for (const auto& [atom, factor] : expr.terms_)
    hash = llvm::hash_combine(hash, atom, factor.value);
  return hash;
}

const Atom& AtomPool::add(Atom atom) {
  atom.id = static_cast<int>(atoms_.size());
  atom.pool = this;
  return atoms_.emplace_back(std::move(atom));
}

const Atom& AtomPool::variable(std::string name, Quantity count, Dependencies dependencies) {
  return add({.max = count - 1, .dependencies = dependencies, .name = std::move(name)});
}

const Atom& AtomPool::loaded(int source, Quantity count, Dependencies dependencies,
                             bool is_proven) {
  return add({.min = is_proven ? 0 : -1,
              .max = count - 1,
              .dependencies = dependencies,
              .source = source,
              .indirect = true});
}

const Atom& AtomPool::division(Atom::Kind kind, const IndexExpr& dividend, Quantity denominator) {
  const size_t hash = llvm::hash_combine(kind, dividend, denominator.value);
  for (const auto& [key, atom] : llvm::make_range(divisions_.equal_range(hash))) {
    if (atom->kind == kind && atom->denominator == denominator && atom->dividend == dividend)
      return *atom;
  }
  const bool quotient = kind == Atom::Kind::Quotient;
  const Atom& atom = add({.kind = kind,
                          .min = quotient ? dividend.least() / denominator : 0,
                          .max = quotient ? dividend.most() / denominator : denominator - 1,
                          .dependencies = dividend.dependencies(),
                          .dividend = dividend,
                          .denominator = denominator,
                          .indirect = dividend.isIndirect()});
  divisions_.emplace(hash, &atom);
  return atom;
}

void forEachDivision(const IndexExpr& expr, llvm::SmallPtrSetImpl<const Atom*>& seen,
                     llvm::function_ref<void(const Atom&)> visit) {
  for (const IndexExpr::Term& term : expr.terms()) {
    if (term.atom->kind == Atom::Kind::Variable || !seen.insert(term.atom).second) continue;
    forEachDivision(term.atom->dividend, seen, visit);
    visit(*term.atom);
  }
}

void Substitution::set(const Atom& variable, IndexExpr value) {
  variables_[&variable] = std::move(value);
  divisions_.clear();
}

IndexExpr Substitution::valueOf(const Atom& atom) {
  const auto& values = atom.kind == Atom::Kind::Variable ? variables_ : divisions_;
  if (const auto known = values.find(&atom); known != values.end()) return known->second;
  if (atom.kind == Atom::Kind::Variable) return IndexExpr(atom);
  const IndexExpr dividend = (*this)(atom.dividend);
  const bool quotient = atom.kind == Atom::Kind::Quotient;
  IndexExpr value = quotient ? dividend / atom.denominator : dividend % atom.denominator;
  divisions_[&atom] = value;
  return value;
}

IndexExpr Substitution::operator()(const IndexExpr& expr) {
  IndexExpr result = expr.constant();
  for (const auto& [atom, factor] : expr.terms()) result += valueOf(*atom) * factor;
  return recombine(std::move(result));
}

int alignmentOf(const IndexExpr& offset, int limit) {
  // x % 8 differs from x by a multiple of 8, which shows that x - x % 8 is one too.
  IndexExpr congruent = offset;
  for (const auto& [atom, factor] : offset.terms()) {
    if (atom->kind == Atom::Kind::Remainder && factor == -1 &&
        alwaysDivides(limit, atom->denominator))
      congruent += IndexExpr(*atom) - atom->dividend;
  }
  const auto alignment = [&](const IndexExpr& expr) {
    return std::gcd<int64_t>(limit, expr.divisor());
  };
  return static_cast<int>(std::max(alignment(offset), alignment(congruent)));
}

int contiguousWidth(const IndexExpr& offset, const Atom& variable, int limit) {
  const IndexExpr rest = offset - IndexExpr(variable);
  if ((rest.dependencies() & variable.dependencies) != 0) return 1;
  return alignmentOf(rest, static_cast<int>(std::gcd<int64_t>(limit, variable.lanes())));
}

}  // namespace fusewright
