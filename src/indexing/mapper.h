// Turns a segment into operations, by pulling each result's position back to the loads.
#pragma once

#include <unordered_set>

#include "indexing/find_panels.h"
#include "indexing/placement.h"

namespace fusewright {

/// An element of a value, and the condition under which it is needed. Where that fails, the
/// position may be out of bounds.
struct Site {
  Position position;
  Predicate guard;
  /// The part of the guard that picks an operand of a cat.
  Predicate branch;
  bool operator==(const Site&) const = default;
};

struct SiteHash {
  size_t operator()(const Site& site) const {
    return llvm::hash_combine_range(site.position.begin(), site.position.end());
  }
};

class Mapper {
 public:
  Mapper(const BoundGraph& bound, const Segment& segment, Placement placement,
         IterationSpace& space)
      : bound_(bound),
        graph_(bound.graph()),
        segment_(segment),
        placement_(std::move(placement)),
        space_(space) {}

  /// Adds a store for each of the segment's results at its home, and all operations that those
  /// need.
  std::optional<Refusal> run();

 private:
  using Kind = Operation::Kind;

  int add(NodeId id, Operation operation);
  int add(NodeId id, DType dtype, Operation operation);
  int zero(NodeId id);
  int refuse(NodeId id, RefusalKind kind, std::string detail);
  int bufferOf(NodeId id);
  int pull(NodeId id, Site site);
  int pullAt(NodeId id, const Site* site);
  int compute(NodeId id, const Site& site);
  /// All of a segment's matmuls share one tile. `findPanels` later says where each lies in it.
  int readProduct(NodeId id, const Site& site);
  int contraction(NodeId id, const Site& site);
  /// The parts of a softmax's contraction are separate nodes, which share a state here.
  int contractionState(NodeId id);
  int load(NodeId id, const Site& site);
  void store(NodeId id, int value, const Site& site);
  int elementwise(NodeId id, const Site& site);
  /// If `value` clamps another operation to [-limit, limit], returns that other one. A GPU clamps
  /// for free when it rounds to 8 bits.
  std::optional<int> beforeClamp(int value, double limit) const;
  /// Reads `operand` at `site` where `condition` holds. Elsewhere the value is what `otherwise`
  /// makes.
  int readIf(NodeId id, NodeId operand, Site site, const Predicate& condition,
             llvm::function_ref<int()> otherwise);
  bool readsZeroUnless(int value, const Predicate& condition) const;
  bool isZero(int value) const;
  /// Reads `operand`, which starts at `start` along the node's axis, if the site lies inside it.
  int readRange(NodeId id, NodeId operand, Site site, Quantity start,
                llvm::function_ref<int()> otherwise);
  int pad(NodeId id, const Site& site);
  int cat(NodeId id, const Site& site, size_t number = 0, Quantity start = 0);

  // Gathers, scatters and checks are in mapper_indices.cpp.

  /// The element that the index at `site` picks. Its guard says only that the index is in range.
  Site indexedSite(NodeId id, const Site& site);
  /// The element of a value that is known to be an index below `limit`. A sum such as
  /// `row * width + column` stays a sum, so that each part is computed only along its own axes.
  IndexExpr provenIndex(NodeId id, const Site& site, Quantity limit);
  int gather(NodeId id, const Site& site);
  /// Adds the store of a Scatter or an Overwrite. `home` runs through the elements that it writes.
  void write(NodeId id, const Position& home);
  /// Kernels check only indices, so a condition becomes one: 0 where it holds, and else 1, on an
  /// axis of one element.
  int check(NodeId id, const Site& site);
  /// Makes an index of an integer, or -1 if that is not below `limit`. It reports no fault.
  IndexExpr indexOrMinusOne(NodeId id, int value, Quantity limit);

  // Reductions, scans and sorts are in mapper_rows.cpp.

  int scan(NodeId id, const Site& site);
  int sort(NodeId id, const Site& site);
  /// The space's last axis goes along the run.
  int reduceRun(NodeId id, const Position& position);
  int reduce(NodeId id);
  int spelledOut(NodeId id, const Site& site);
  /// The parts of one reduction are separate nodes, which share a state here.
  int stateOf(NodeId id);
  int positionInRow(NodeId id, const Position& position);

  const BoundGraph& bound_;
  const Graph& graph_;
  const Segment& segment_;
  Placement placement_;
  IterationSpace& space_;
  std::unordered_set<Site, SiteHash> sites_;
  llvm::DenseMap<std::pair<NodeId, const Site*>, int> known_;
  std::vector<ProductRead> product_reads_;
  /// The buffer that those read.
  int tile_ = -1;
  std::optional<Refusal> refusal_;
};

}  // namespace fusewright
