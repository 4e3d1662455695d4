// Proves inequalities between extents, and uses them to simplify min and max.
#include <map>

#include "llvm/ADT/STLExtras.h"
#include "sizes/extent_algebra.h"
#include "sizes/polynomial.h"
#include "support/error.h"

namespace fusewright {
namespace {

// Case splits multiply, so a proof gives up after this many. Real shapes need a handful.
constexpr int max_proof_steps = 64;

bool hasNonNegativeFactors(const Term& term) {
  return llvm::all_of(term.factors, [](const AtomRef& atom) { return atom->non_negative; });
}

bool isEvidentlyNonNegative(const Extent& extent) {
  const auto positive = [](const Term& term) {
    return term.coefficient > 0 && hasNonNegativeFactors(term);
  };
  return ExtentAlgebra::constantTerm(extent) >= 0 &&
         llvm::all_of(ExtentAlgebra::variableTerms(extent), positive);
}

/// The kind of `coefficient * atom`. A negative coefficient turns a min into a max, and a max into
/// a min.
ExtentAtom::Kind scaledKind(const ExtentAtom& atom, int64_t coefficient) {
  if (coefficient > 0) return atom.kind;
  if (atom.kind == ExtentAtom::Kind::Min) return ExtentAtom::Kind::Max;
  return atom.kind == ExtentAtom::Kind::Max ? ExtentAtom::Kind::Min : atom.kind;
}

/// One use of an atom in an extent, as `scale * atom`. The scale has its coefficient's sign.
struct Use {
  AtomRef atom;
  Term scale;
};

/// The first use of an atom whose scaledKind is `kind`.
std::optional<Use> findUse(const Extent& extent, ExtentAtom::Kind kind) {
  for (const Term& term : ExtentAlgebra::variableTerms(extent)) {
    for (const auto [position, atom] : llvm::enumerate(term.factors)) {
      if (scaledKind(*atom, term.coefficient) != kind) continue;
      if (kind == ExtentAtom::Kind::Quotient && !atom->arguments[1].constant()) continue;
      Term scale = term;
      scale.factors.erase(scale.factors.begin() + position);
      if (hasNonNegativeFactors(scale)) return Use{atom, scale};
    }
  }
  return std::nullopt;
}

Extent replaceUse(const Extent& extent, const Use& use, const Extent& replacement) {
  const Extent atom = ExtentAlgebra::sum({Term{1, {use.atom}}});
  return extent + ExtentAlgebra::sum({use.scale}) * (replacement - atom);
}

/// An extent without this quotient, which is negative wherever the given one is.
Extent removeQuotient(const Extent& extent, const Use& use) {
  const Extent& dividend = use.atom->arguments[0];
  const Extent& divisor = use.atom->arguments[1];
  // divisor * quotient lies in [dividend - divisor + 1, dividend]; take the unfavourable end.
  const Extent worst = use.scale.coefficient > 0 ? dividend - divisor + 1 : dividend;
  const Extent lower_bound =
      replaceUse(extent, use, 0) * divisor + ExtentAlgebra::sum({use.scale}) * worst;
  // A multiple of the divisor is not negative once it is above -divisor.
  return lower_bound + divisor - 1;
}

bool proveNonNegative(const Extent& extent, int& steps_left) {
  if (isEvidentlyNonNegative(extent)) return true;
  if (--steps_left < 0) return false;
  const auto holds_with = [&](const Use& use) {
    return [&](const Extent& alternative) {
      return proveNonNegative(replaceUse(extent, use, alternative), steps_left);
    };
  };
  // The exact step goes first: a min is not negative just if none of its alternatives is. Bounding
  // a quotient loses some precision, and picking one alternative of a max loses the most.
  if (const std::optional<Use> use = findUse(extent, ExtentAtom::Kind::Min))
    return llvm::all_of(use->atom->arguments, holds_with(*use));
  if (const std::optional<Use> use = findUse(extent, ExtentAtom::Kind::Quotient))
    return proveNonNegative(removeQuotient(extent, *use), steps_left);
  if (const std::optional<Use> use = findUse(extent, ExtentAtom::Kind::Max))
    return llvm::any_of(use->atom->arguments, holds_with(*use));
  return false;
}

/// The arguments of a min or a max, keyed by their text, which orders them and removes repeats.
using Alternatives = std::map<std::string, Extent>;

/// Expands max(a, b) + c into the alternatives a + c and b + c, so that slices of slices do not
/// nest.
void collectAlternatives(const Extent& extent, ExtentAtom::Kind kind, Alternatives& alternatives) {
  const std::optional<Use> use = findUse(extent, kind);
  // Expanding several atoms would give every combination of their alternatives.
  if (!use || !use->scale.factors.empty() || findUse(replaceUse(extent, *use, 0), kind)) {
    alternatives.emplace(extent.str(), extent);
    return;
  }
  for (const Extent& argument : use->atom->arguments)
    collectAlternatives(replaceUse(extent, *use, argument), kind, alternatives);
}

/// Whether the min or the max of the two is `a` for all sizes.
bool dominates(ExtentAtom::Kind kind, const Extent& a, const Extent& b) {
  return kind == ExtentAtom::Kind::Min ? provablyAtMost(a, b) : provablyAtMost(b, a);
}

std::vector<Extent> dropDominated(ExtentAtom::Kind kind, const Alternatives& alternatives) {
  std::vector<Extent> kept;
  for (const Extent& candidate : llvm::make_second_range(alternatives)) {
    if (llvm::any_of(kept, [&](const Extent& other) { return dominates(kind, other, candidate); }))
      continue;
    llvm::erase_if(kept, [&](const Extent& other) { return dominates(kind, candidate, other); });
    kept.push_back(candidate);
  }
  return kept;
}

Extent extremeAtom(ExtentAtom::Kind kind, const std::vector<Extent>& arguments) {
  const bool is_min = kind == ExtentAtom::Kind::Min;
  std::string text = arguments.front().str();
  for (const Extent& argument : llvm::drop_begin(arguments))
    text = fmt::format("{}({}, {})", is_min ? "min" : "max", text, argument.str());
  const auto non_negative = [](const Extent& argument) { return provablyAtMost(0, argument); };
  return ExtentAlgebra::of({.kind = kind,
                            .arguments = arguments,
                            .text = text,
                            .non_negative = is_min ? llvm::all_of(arguments, non_negative)
                                                   : llvm::any_of(arguments, non_negative)});
}

Extent extreme(ExtentAtom::Kind kind, const Extent& a, const Extent& b) {
  if (dominates(kind, a, b)) return a;
  if (dominates(kind, b, a)) return b;
  Alternatives alternatives;
  collectAlternatives(a, kind, alternatives);
  collectAlternatives(b, kind, alternatives);
  const std::vector<Extent> kept = dropDominated(kind, alternatives);
  return kept.size() == 1 ? kept.front() : extremeAtom(kind, kept);
}

}  // namespace

bool provablyAtMost(const Extent& a, const Extent& b) {
  if (a.constant() && b.constant()) return *a.constant() <= *b.constant();
  if (a == b) return true;
  try {
    int steps_left = max_proof_steps;
    return proveNonNegative(b - a, steps_left);
  } catch (const UserError&) {
    // A step of the proof overflowed or grew too large, which says nothing against a or b.
    return false;
  }
}

bool provablyEqual(const Extent& a, const Extent& b) {
  return provablyAtMost(a, b) && provablyAtMost(b, a);
}

bool provablyDifferent(const Extent& a, const Extent& b) {
  return provablyAtMost(a + 1, b) || provablyAtMost(b + 1, a);
}

Extent min(const Extent& a, const Extent& b) {
  return extreme(ExtentAtom::Kind::Min, a, b);
}

Extent max(const Extent& a, const Extent& b) {
  return extreme(ExtentAtom::Kind::Max, a, b);
}

}  // namespace fusewright
