// Arithmetic on the sizes of a plan that serves ranges of them.
#pragma once

#include <map>
#include <unordered_map>

#include "indexing/quantity.h"
#include "llvm/ADT/ArrayRef.h"

namespace fusewright {

struct ExtentAtom;

/// The multiples of `unit` from `low` to `high`, which are such multiples too.
struct SizeRange {
  int64_t low = 0;
  int64_t high = 0;
  int64_t unit = 1;

  bool contains(int64_t size) const { return size >= low && size <= high && size % unit == 0; }
  auto operator<=>(const SizeRange&) const = default;
};
using SizeRanges = std::map<std::string, SizeRange>;

/// Divides each size by its range's unit, since that is what the size's name stands for in a
/// formula.
Sizes inUnits(Sizes sizes, const SizeRanges& ranges);

/// Owns formulas. It must outlive the quantities that use them.
class SizeAlgebra {
 public:
  /// `ranges` and `typical` must each have every named size. `slacks` are extents that no valid
  /// call makes negative, such as `capacity - past - length`.
  SizeAlgebra(SizeRanges ranges, const Sizes& typical, llvm::ArrayRef<Extent> slacks = {});
  SizeAlgebra(const SizeAlgebra&) = delete;
  SizeAlgebra& operator=(const SizeAlgebra&) = delete;

  const SizeRanges& ranges() const { return ranges_; }
  /// The quantity for one of the graph's extents.
  Quantity evaluate(const Extent& extent);
  Quantity apply(Arithmetic op, Quantity a, Quantity b, int64_t typical);

 private:
  struct Bounds {
    int64_t lowest;
    int64_t highest;
  };

  Extent combine(Arithmetic op, Quantity a, Quantity b);
  Extent quotient(Quantity a, Quantity b);
  Quantity intern(const Extent& extent, int64_t typical);
  Bounds boundsOf(const Extent& extent) const;
  /// The bounds that follow from the ranges alone.
  Bounds boundsInRanges(const Extent& extent) const;
  Bounds boundsOf(const ExtentAtom& atom) const;

  SizeRanges ranges_;
  std::map<std::string, Quantity> sizes_;
  /// In units, as formulas are.
  std::vector<Extent> slacks_;
  /// The formulas are interned by their text.
  std::unordered_map<std::string, Formula> formulas_;
  /// This memoizes `apply`, since planning asks the same few questions again and again.
  std::map<std::tuple<Arithmetic, const Formula*, int64_t, const Formula*, int64_t>, Quantity>
      results_;
};

}  // namespace fusewright
