// Sorts calls into size classes: ranges of their named sizes that one plan serves.
#pragma once

#include <set>

#include "indexing/size_algebra.h"
#include "ir/graph.h"

namespace fusewright {

struct SizeClass {
  SizeRanges ranges;
  /// The sizes that the scheduling heuristics tune the class's plan for.
  Sizes typical;

  bool isOnePoint() const;
  auto operator<=>(const SizeClass&) const = default;
};

/// How finely a size is classed depends on the role that it plays in the graph. A call's class
/// follows from the call alone, and never from earlier ones. So the same call always gets the same
/// kernels, and gives the same bits.
class SizeClassifier {
 public:
  /// For a graph with no named sizes.
  SizeClassifier() = default;
  /// The sizes in `specialized` get a class for each of their values. In batch-invariant mode, so
  /// does every size that is reduced along.
  SizeClassifier(const Graph& graph, bool batch_invariant,
                 const std::set<std::string>& specialized = {});

  SizeClass classOf(const Sizes& sizes) const;
  /// Classes that together hold all sizes in the ranges. The first that holds a call suits it best.
  /// Throws if there are more than `limit`, with their count and its causes.
  std::vector<SizeClass> classesIn(const SizeRanges& ranges, size_t limit) const;

 private:
  enum class Role : uint8_t {
    /// No range can stand for it, since it must match another size or a kernel needs its value.
    Exact,
    /// A reduction or a scan runs along it, so it is the length of a row.
    Reduced,
    /// It is the last axis of an input, and so the length of a contiguous run of memory.
    Innermost,
    /// A product sums over it, as attention does over its keys. A kernel loops over such an axis,
    /// so its length only decides among how many blocks the loop is split.
    Contracted,
    /// It only counts rows. At most one size has this role, and its classes are few and wide.
    Batch,
    Other,
  };

  struct NamedSize {
    Role role = Role::Other;
    /// For the role Exact: why, as a clause for a message.
    std::string why_exact;
    /// The requirements on this size alone, such as that `min(n, 512)` equals `n`. A range must
    /// meet them throughout.
    std::vector<Requirement> conditions;
    /// Rows stay aligned while the size is a multiple of this. It is 1 if no stride depends on it.
    int64_t unit = 1;
    /// The element counts of the values that have it as their last axis, or are reduced along it.
    std::vector<Extent> row_owners;
  };

  void findRoles(const Graph& graph, bool batch_invariant, std::set<std::string> exact);
  void findUnits(const Graph& graph);
  void findRowOwners(const Graph& graph);
  bool isLengthOfRecords(const std::string& name, const Sizes& sizes) const;
  void findBatch(const Graph& graph);
  SizeRange rangeOf(const std::string& name, int64_t size) const;
  void widenBatch(SizeClass& size_class, int64_t rows) const;
  void extend(SizeClass known, const std::string& name, SizeRange wanted, size_t limit,
              std::vector<SizeClass>& classes) const;
  /// Throws if the numbers of classes of the single sizes multiply to more than `limit`.
  void checkClassCount(const SizeRanges& ranges, size_t limit) const;
  int64_t largestCount(const Sizes& sizes) const;

  std::map<std::string, NamedSize> sizes_;
  /// The name of the size whose role is Batch, if there is one.
  std::optional<std::string> batch_;
  /// Whether a GPU could generate some of the graph's matmuls.
  bool has_matmuls_ = false;
  /// The distinct element counts of the graph's values.
  std::vector<Extent> counts_;
};

}  // namespace fusewright
