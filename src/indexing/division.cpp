// Simplifies the division of index expressions, using only ranges and divisors.
#include <numeric>
#include <optional>

#include "indexing/index_expr.h"

namespace fusewright {
namespace {

struct Division {
  IndexExpr quotient;
  IndexExpr remainder;
};

Division divide(const IndexExpr& dividend, Quantity denominator);

/// Writes `expr` as quotient * factor + remainder by sorting its terms, with no new atom. The
/// remainder's least value is in [0, factor); its greatest may be larger.
Division takeMultiples(const IndexExpr& expr, Quantity factor) {
  Division parts{.remainder = expr.constant()};
  for (const IndexExpr::Term& term : expr.terms()) {
    if (alwaysDivides(factor, term.factor))
      parts.quotient += IndexExpr(*term.atom) * (term.factor / factor);
    else
      parts.remainder += IndexExpr(*term.atom) * term.factor;
  }
  const Quantity carry =
      (parts.remainder.least() / factor).spelled(expr.constant().dynamic || factor.dynamic);
  parts.quotient += carry;
  parts.remainder += carry * factor * -1;
  return parts;
}

Quantity commonDivisor(Quantity a, Quantity b) {
  const bool dynamic = a.dynamic && b.dynamic;
  if (a.varies() && alwaysDivides(a, b)) return a;
  if (b.varies() && b.lowest() > 0 && alwaysDivides(b, a)) return b;
  return {std::gcd(a.divisor(), b.divisor()), dynamic};
}

/// (8 * a + b) / 32 is a / 4 if b stays below 8. With b as the lane, that makes a quotient the same
/// for a whole vector.
std::optional<Division> cancelCommonFactor(const IndexExpr& dividend, Quantity denominator) {
  llvm::SmallVector<IndexExpr::Term, 4> terms(dividend.terms());
  llvm::stable_sort(terms, [](const auto& a, const auto& b) {
    return std::abs(a.factor.value) > std::abs(b.factor.value);
  });
  Quantity common = denominator;
  for (const IndexExpr::Term& term : terms) {
    common = commonDivisor(common, withoutSign(term.factor));
    if (common == 1) break;
    const auto [high, low] = takeMultiples(dividend, common);
    if (!isAlwaysLess(low.most(), common)) continue;
    const Division reduced = divide(high, denominator / common);
    return Division{reduced.quotient, reduced.remainder * common + low};
  }
  return std::nullopt;
}

/// Divides an expression in which no term is a multiple of the denominator.
Division divideRest(const IndexExpr& dividend, Quantity denominator) {
  if (dividend.terms().empty() || isAlwaysLess(dividend.most(), denominator)) return {0, dividend};
  if (std::optional<Division> reduced = cancelCommonFactor(dividend, denominator)) return *reduced;

  const Atom& first = *dividend.terms().front().atom;
  const bool lone = dividend == IndexExpr(first);
  if (lone && first.kind == Atom::Kind::Remainder &&
      alwaysDivides(denominator, first.denominator)) {
    const Division inner = divide(first.dividend, denominator);
    return {inner.quotient % (first.denominator / denominator), inner.remainder};
  }
  const IndexExpr remainder(first.pool->division(Atom::Kind::Remainder, dividend, denominator));
  if (lone && first.kind == Atom::Kind::Quotient)
    return {first.dividend / (first.denominator * denominator), remainder};
  return {IndexExpr(first.pool->division(Atom::Kind::Quotient, dividend, denominator)), remainder};
}

Division divide(const IndexExpr& dividend, Quantity denominator) {
  FW_INVARIANT(denominator.value > 0, "an index is divided by {}", denominator.value);
  const Division whole = takeMultiples(dividend, denominator);
  const Division rest = divideRest(whole.remainder, denominator);
  return {whole.quotient + rest.quotient, rest.remainder};
}

bool hasTermsOf(const IndexExpr& expr, const IndexExpr& part) {
  return llvm::all_of(part.terms(), [&](const IndexExpr::Term& term) {
    return expr.factorOf(*term.atom) == term.factor;
  });
}

/// `low` is a multiple of x % c. If `expr` has the matching multiple of x / c, the two become a
/// multiple of x. If it has that of x / c % b, they become one of x % (c * b).
std::optional<IndexExpr> rejoin(const IndexExpr& expr, const IndexExpr::Term& low) {
  const IndexExpr& x = low.atom->dividend;
  const Quantity c = low.atom->denominator;
  const Quantity high_factor = low.factor * c;
  const IndexExpr quotient = x / c;
  const IndexExpr others = expr - IndexExpr(*low.atom) * low.factor;
  if (hasTermsOf(others, quotient * high_factor))
    return others - quotient * high_factor + x * low.factor;
  for (const auto& [high, factor] : others.terms()) {
    if (high->kind == Atom::Kind::Remainder && factor == high_factor && high->dividend == quotient)
      return others - IndexExpr(*high) * factor + x % (c * high->denominator) * low.factor;
  }
  return std::nullopt;
}

std::optional<IndexExpr> rejoinAny(const IndexExpr& expr) {
  if (expr.terms().size() < 2) return std::nullopt;
  for (const IndexExpr::Term& term : expr.terms()) {
    if (term.atom->kind != Atom::Kind::Remainder) continue;
    if (std::optional<IndexExpr> joined = rejoin(expr, term)) return joined;
  }
  return std::nullopt;
}

}  // namespace

IndexExpr operator/(const IndexExpr& dividend, Quantity denominator) {
  return divide(dividend, denominator).quotient;
}

IndexExpr operator%(const IndexExpr& dividend, Quantity denominator) {
  return divide(dividend, denominator).remainder;
}

IndexExpr recombine(IndexExpr expr) {
  // A step may uncover new terms that can be joined. The count of the first terms bounds the work.
  for (size_t steps = expr.terms().size(); steps > 0; --steps) {
    std::optional<IndexExpr> joined = rejoinAny(expr);
    if (!joined) break;
    expr = std::move(*joined);
  }
  return expr;
}

}  // namespace fusewright
