// Exact and floor division of extents.
#include <algorithm>
#include <numeric>

#include "sizes/extent_algebra.h"
#include "sizes/polynomial.h"
#include "support/checked_math.h"

namespace fusewright {
namespace {

std::optional<Term> divideTerm(const Term& a, const Term& b) {
  const int64_t coefficient = *(Extent(a.coefficient) / b.coefficient).constant();
  if (checkedMul(coefficient, b.coefficient) != a.coefficient) return std::nullopt;
  Term quotient{coefficient, {}};
  std::set_difference(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
                      std::back_inserter(quotient.factors), atomBefore);
  if (quotient.factors.size() + b.factors.size() != a.factors.size()) return std::nullopt;
  return quotient;
}

/// The atom, if the extent is one atom plus a constant, or else null.
const ExtentAtom* onlyAtom(const Extent& extent) {
  const llvm::ArrayRef<Term> terms = ExtentAlgebra::variableTerms(extent);
  if (terms.size() != 1 || terms[0].coefficient != 1 || terms[0].factors.size() != 1)
    return nullptr;
  return terms[0].factors[0].get();
}

std::string operandText(const Extent& extent) {
  const ExtentAtom* atom = onlyAtom(extent);
  const bool plain_atom =
      atom && atom->kind != ExtentAtom::Kind::Quotient && ExtentAlgebra::constantTerm(extent) == 0;
  const bool plain_number = extent.constant().value_or(-1) >= 0;
  return plain_atom || plain_number ? extent.str() : "(" + extent.str() + ")";
}

Extent quotientAtom(const Extent& a, const Extent& b) {
  return ExtentAlgebra::of({.kind = ExtentAtom::Kind::Quotient,
                            .arguments = {a, b},
                            .text = operandText(a) + " // " + operandText(b),
                            .non_negative = provablyAtMost(0, a) && provablyAtMost(0, b)});
}

/// (x // c + r) // d is (x + r * c) // (c * d), so a chain of strided views stays one quotient.
std::optional<Extent> mergeQuotients(const Extent& a, int64_t divisor) {
  const ExtentAtom* inner = onlyAtom(a);
  if (!inner || inner->kind != ExtentAtom::Kind::Quotient) return std::nullopt;
  const std::optional<int64_t> inner_divisor = inner->arguments[1].constant();
  int64_t merged = 0;
  if (!inner_divisor || __builtin_mul_overflow(*inner_divisor, divisor, &merged))
    return std::nullopt;
  return (inner->arguments[0] + Extent(ExtentAlgebra::constantTerm(a)) * *inner_divisor) / merged;
}

/// Divides what divideByPositive leaves over. No coefficient of `a` is a multiple of the divisor,
/// and its constant is in [0, divisor).
Extent divideRemainder(const Extent& a, int64_t divisor) {
  if (a.constant()) return 0;
  int64_t common = divisor;
  for (const Term& term : ExtentAlgebra::variableTerms(a))
    common = std::gcd(common, term.coefficient % divisor);
  if (common > 1) return a / common / (divisor / common);
  if (const std::optional<Extent> merged = mergeQuotients(a, divisor)) return *merged;
  return quotientAtom(a, divisor);
}

Extent divideByPositive(const Extent& a, int64_t divisor) {
  if (a.constant()) return floorDiv(*a.constant(), divisor);
  TermList whole{Term{floorDiv(ExtentAlgebra::constantTerm(a), divisor), {}}};
  for (const Term& term : ExtentAlgebra::variableTerms(a)) {
    if (term.coefficient % divisor == 0)
      whole.push_back({term.coefficient / divisor, term.factors});
  }
  const Extent quotient = ExtentAlgebra::sum(std::move(whole));
  return quotient + divideRemainder(a - quotient * divisor, divisor);
}

}  // namespace

std::optional<Extent> divideExactly(const Extent& a, const Extent& b) {
  if (b == 0) return std::nullopt;
  const Term leading = ExtentAlgebra::allTerms(b).front();
  Extent quotient = 0;
  Extent remainder = a;
  while (remainder != 0) {
    const std::optional<Term> term =
        divideTerm(ExtentAlgebra::allTerms(remainder).front(), leading);
    if (!term) return std::nullopt;
    const Extent step = ExtentAlgebra::sum({*term});
    quotient = quotient + step;
    remainder = remainder - step * b;
  }
  return quotient;
}

Extent operator/(const Extent& a, const Extent& b) {
  const std::optional<int64_t> divisor = b.constant();
  if (!divisor) {
    const std::optional<Extent> exact = divideExactly(a, b);
    return exact ? *exact : quotientAtom(a, b);
  }
  if (*divisor == 0)
    throwUserError("the extent {} is divided by zero; use another divisor", a.str());
  if (*divisor < 0) return divideByPositive(a * -1, checkedMul(*divisor, -1));
  return divideByPositive(a, *divisor);
}

}  // namespace fusewright
