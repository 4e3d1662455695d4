// How an Extent is stored: as a polynomial with integer coefficients over atoms.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "fusewright/extent.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

namespace fusewright {

/// A named size, or an operation that is no polynomial.
struct ExtentAtom {
  enum class Kind : uint8_t { Name, Quotient, Min, Max };
  Kind kind = Kind::Name;
  /// A Quotient has its dividend and its divisor. A Min or a Max has two or more alternatives,
  /// ordered by their text.
  std::vector<Extent> arguments;
  /// The atom in .fuse syntax. It identifies the atom, and orders atoms.
  std::string text;
  /// Whether the atom is known to be at least 0 for all sizes.
  bool non_negative = true;
};

using AtomRef = std::shared_ptr<const ExtentAtom>;

/// A monomial: the coefficient times the factors.
struct Term {
  int64_t coefficient = 1;
  /// The atoms, ordered by their text. A power repeats its atom.
  llvm::SmallVector<AtomRef, 2> factors;
};

using TermList = llvm::SmallVector<Term, 4>;

inline bool atomBefore(const AtomRef& a, const AtomRef& b) {
  return a->text < b->text;
}

/// Reads and builds the private representation of an Extent.
struct ExtentAlgebra {
  static int64_t constantTerm(const Extent& extent) { return extent.constant_; }
  /// The terms that have factors: highest degree first, and then in the order of their factors.
  static llvm::ArrayRef<Term> variableTerms(const Extent& extent);
  /// The variable terms, then the constant unless it is 0.
  static TermList allTerms(const Extent& extent);

  /// Brings the terms into canonical form. Throws if the result is too large.
  static Extent sum(TermList terms);
  static Extent of(ExtentAtom atom);
};

}  // namespace fusewright
