#include "indexing/size_algebra.h"

#include <numeric>

#include "llvm/ADT/STLExtras.h"
#include "sizes/extent_algebra.h"
#include "sizes/polynomial.h"

namespace fusewright {
namespace {

// Stands for no bound at all. Nothing that a call evaluates comes near it.
constexpr int64_t unbounded = int64_t{1} << 62;

int64_t saturated(long double bound) {
  return static_cast<int64_t>(std::clamp<long double>(bound, -unbounded, unbounded));
}

int64_t divisorOf(const Extent& extent) {
  int64_t divisor = 0;
  for (const Term& term : ExtentAlgebra::allTerms(extent))
    divisor = std::gcd(divisor, term.coefficient);
  return divisor;
}

}  // namespace

Sizes inUnits(Sizes sizes, const SizeRanges& ranges) {
  for (const auto& [name, range] : ranges) sizes.at(name) /= range.unit;
  return sizes;
}

Quantity applyToFormulas(Arithmetic op, Quantity a, Quantity b, int64_t typical) {
  return (a.varies() ? a : b).formula->algebra->apply(op, a, b, typical);
}

SizeAlgebra::SizeAlgebra(SizeRanges ranges, const Sizes& typical, llvm::ArrayRef<Extent> slacks)
    : ranges_(std::move(ranges)) {
  for (const auto& [name, range] : ranges_)
    sizes_[name] = intern(Extent::named(name) * range.unit, typical.at(name));
  for (const Extent& slack : slacks) slacks_.push_back(evaluate(slack).extent());
}

Quantity SizeAlgebra::evaluate(const Extent& extent) {
  const auto value_of = [&](const ExtentAtom& atom) {
    if (atom.kind == ExtentAtom::Kind::Name) return sizes_.at(atom.text);
    Quantity value = evaluate(atom.arguments[0]);
    for (const Extent& argument : llvm::drop_begin(atom.arguments)) {
      const Quantity next = evaluate(argument);
      if (atom.kind == ExtentAtom::Kind::Quotient) value = value / next;
      if (atom.kind == ExtentAtom::Kind::Min) value = lesserOf(value, next);
      if (atom.kind == ExtentAtom::Kind::Max) value = greaterOf(value, next);
    }
    return value;
  };
  Quantity sum;
  for (const Term& term : ExtentAlgebra::allTerms(extent)) {
    Quantity product = term.coefficient;
    for (const AtomRef& atom : term.factors) product = product * value_of(*atom);
    sum = sum + product;
  }
  return sum;
}

Quantity SizeAlgebra::apply(Arithmetic op, Quantity a, Quantity b, int64_t typical) {
  const std::tuple key(op, a.formula, a.value, b.formula, b.value);
  if (const auto known = results_.find(key); known != results_.end()) return known->second;
  return results_[key] = intern(combine(op, a, b), typical);
}

Extent SizeAlgebra::combine(Arithmetic op, Quantity a, Quantity b) {
  if (op == Arithmetic::Add) return a.extent() + b.extent();
  if (op == Arithmetic::Multiply) return a.extent() * b.extent();
  if (op == Arithmetic::Divide) return quotient(a, b);
  const bool wants_greater = op == Arithmetic::Greater;
  if ((a - b).lowest() >= 0) return (wants_greater ? a : b).extent();
  if ((b - a).lowest() >= 0) return (wants_greater ? b : a).extent();
  return wants_greater ? max(a.extent(), b.extent()) : min(a.extent(), b.extent());
}

Extent SizeAlgebra::quotient(Quantity a, Quantity b) {
  if (b.lowest() < 1) throw TooGeneral();
  if (const std::optional<Extent> exact = divideExactly(a.extent(), b.extent())) return *exact;
  // (k * b - 1) / b is k - 1. The last index of an axis has that form.
  if (const std::optional<Extent> exact = divideExactly(a.extent() + 1, b.extent()))
    return *exact - 1;
  if (a.lowest() >= 0 && isAlwaysLess(a, b)) return 0;
  return a.extent() / b.extent();
}

Quantity SizeAlgebra::intern(const Extent& extent, int64_t typical) {
  const auto [lowest, highest] = boundsOf(extent);
  if (lowest == highest && std::abs(lowest) < unbounded) return {lowest, true};
  const Formula formula{extent, lowest, highest, divisorOf(extent), this};
  return {typical, formulas_.try_emplace(extent.str(), formula).first->second};
}

/// Adding a multiple of a slack can only raise an extent, and may cancel its terms. So with
/// `capacity - past - length`, `64 * past + 64 * length` is at most `64 * capacity`.
SizeAlgebra::Bounds SizeAlgebra::boundsOf(const Extent& extent) const {
  Bounds bounds = boundsInRanges(extent);
  const auto same_atom = [](const AtomRef& a, const AtomRef& b) { return a->text == b->text; };
  for (const Extent& slack : slacks_) {
    for (const Term& falling : ExtentAlgebra::allTerms(slack)) {
      if (falling.coefficient >= 0 || falling.factors.empty()) continue;
      for (const Term& term : ExtentAlgebra::allTerms(extent)) {
        if (term.coefficient <= 0 || !std::ranges::equal(term.factors, falling.factors, same_atom))
          continue;
        const Extent raised = extent + slack * ceilDiv(term.coefficient, -falling.coefficient);
        bounds.highest = std::min(bounds.highest, boundsInRanges(raised).highest);
      }
    }
  }
  return bounds;
}

/// Interval arithmetic would bound each term separately, and so find that `m * n - n` may be
/// negative. Instead, each atom is written as its lowest value plus an excess, and the products are
/// multiplied out. Terms that cancel then do so before anything is bounded.
SizeAlgebra::Bounds SizeAlgebra::boundsInRanges(const Extent& extent) const {
  struct Excess {
    __int128 coefficient = 0;
    long double most = 1;
  };
  std::map<std::string, Excess> excesses;
  for (const Term& term : ExtentAlgebra::allTerms(extent)) {
    llvm::SmallVector<Bounds, 4> bounds;
    for (const AtomRef& atom : term.factors) bounds.push_back(boundsOf(*atom));
    if (bounds.size() > 8) throw TooGeneral();
    // Bit i of `subset` says that factor i contributes its excess, and not its lowest value.
    for (unsigned subset = 0; subset < 1U << bounds.size(); ++subset) {
      std::string name;
      int64_t coefficient = term.coefficient;
      long double most = 1;
      for (const auto& [number, atom, range] : llvm::enumerate(term.factors, bounds)) {
        if (range.lowest == -unbounded) throw TooGeneral();
        if ((subset >> number & 1) == 0) {
          coefficient = checkedMul(coefficient, range.lowest);
          continue;
        }
        name += atom->text + ";";
        most *= range.highest == unbounded ? 0x1p100L : range.highest - range.lowest;
      }
      excesses[name] = {excesses[name].coefficient + coefficient, most};
    }
  }
  auto lowest = static_cast<long double>(excesses[""].coefficient);
  long double highest = lowest;
  excesses.erase("");
  for (const auto& [name, excess] : excesses) {
    long double& bound = excess.coefficient < 0 ? lowest : highest;
    bound += static_cast<long double>(excess.coefficient) * excess.most;
  }
  return {saturated(lowest), saturated(highest)};
}

SizeAlgebra::Bounds SizeAlgebra::boundsOf(const ExtentAtom& atom) const {
  if (atom.kind == ExtentAtom::Kind::Name) {
    const SizeRange& range = ranges_.at(atom.text);
    return {range.low / range.unit, range.high / range.unit};
  }
  Bounds bounds = boundsOf(atom.arguments[0]);
  for (const Extent& argument : llvm::drop_begin(atom.arguments)) {
    const Bounds next = boundsOf(argument);
    if (atom.kind == ExtentAtom::Kind::Min) {
      bounds = {std::min(bounds.lowest, next.lowest), std::min(bounds.highest, next.highest)};
    } else if (atom.kind == ExtentAtom::Kind::Max) {
      bounds = {std::max(bounds.lowest, next.lowest), std::max(bounds.highest, next.highest)};
    } else {
      if (next.lowest < 1 || bounds.lowest == -unbounded) throw TooGeneral();
      const int64_t by = bounds.highest < 0 ? next.highest : next.lowest;
      bounds = {floorDiv(bounds.lowest, bounds.lowest < 0 ? next.lowest : next.highest),
                bounds.highest == unbounded ? unbounded : floorDiv(bounds.highest, by)};
    }
  }
  return bounds;
}

}  // namespace fusewright
