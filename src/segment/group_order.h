// Keeps groups in dependency order while they merge.
#pragma once

#include <optional>
#include <vector>

#include "llvm/ADT/SmallVector.h"

namespace fusewright {

/// A union-find over the nodes of a DAG, with a topological order that each merge repairs only
/// between the two groups (after Pearce and Kelly), so that a merge costs no walk of the whole
/// graph.
class GroupOrder {
 public:
  /// The groups start out in order.
  explicit GroupOrder(int count);

  void addEdge(int from, int to);
  /// The group that this one has become part of.
  int find(int group);
  int rank(int group) const { return ranks_[group]; }

  /// The groups between two others that must move ahead of their merged group, and behind it.
  struct Between {
    llvm::SmallVector<int, 8> before;
    llvm::SmallVector<int, 8> after;
  };

  /// For rank(early) < rank(late). Nothing if `late` depends on `early` through a third group, or
  /// if so many lie between them that the search gives up.
  std::optional<Between> findBetween(int early, int late);

  /// `early` becomes part of `late`.
  void merge(int early, int late, Between between);

 private:
  using Edges = std::vector<llvm::SmallVector<int, 4>>;

  std::optional<llvm::SmallVector<int, 8>> reach(const Edges& edges, int from, int to);
  void joinEdges(Edges& edges, int early, int late);

  std::vector<int> parents_;
  std::vector<int> ranks_;
  Edges successors_;
  Edges predecessors_;
};

}  // namespace fusewright
