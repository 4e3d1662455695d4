// Sorts the named sizes of calls into classes, each of which one plan serves.
#pragma once

#include <set>

#include "indexing/size_algebra.h"
#include "ir/graph.h"

namespace fusewright {

struct SizeClass {
  SizeRanges ranges;
  /// What the heuristics plan for.
  Sizes typical;

  bool isOnePoint() const;
  auto operator<=>(const SizeClass&) const = default;
};

/// A size's class follows from the call alone, and never from earlier ones. So the same call always
/// gets the same kernels, and gives the same bits.
class SizeClassifier {
 public:
  /// With `exact_rows`, a size that is reduced along has a class for each of its values.
  SizeClassifier(const Graph& graph, bool exact_rows);

  SizeClass classOf(const Sizes& sizes) const;
  /// Classes that together hold all sizes in the ranges; the first that holds a call suits it best.
  /// Throws if there are more than `limit`.
  std::vector<SizeClass> classesIn(const SizeRanges& ranges, size_t limit) const;

 private:
  struct Role {
    /// The graph demands something of its value that no range can promise.
    bool is_exact = false;
    bool is_reduced = false;
    /// Demands on it alone, which some ranges meet throughout: `min(n, 512)` must equal `n`, say.
    std::vector<const Requirement*> conditions;
    /// Its multiples of this keep all rows aligned; 1 if it is part of no stride.
    int64_t unit = 1;
  };

  void findRoles(bool exact_rows);
  void findBatch();
  SizeRange octaveOf(const std::string& name, int64_t size) const;
  void addBatch(SizeClass& found, int64_t rows) const;
  void extend(SizeClass known, const std::string& name, SizeRange wanted, size_t limit,
              std::vector<SizeClass>& classes) const;
  int64_t largestCount(const Sizes& sizes) const;

  const Graph& graph_;
  std::map<std::string, Role> roles_;
  /// The size that only counts rows, if there is one. Its classes are few and wide.
  std::optional<std::string> batch_;
  /// The distinct numbers of elements that the graph's values have.
  std::vector<Extent> counts_;
};

}  // namespace fusewright
