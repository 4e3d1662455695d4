// Turns two-pass statistics into one-pass reductions: sum(exp(x - max(x))) into an online softmax,
// and sum((x - mean(x))^2) into Welford's algorithm.
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "simplify/graph_copier.h"
#include "simplify/simplify.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

/// Matches the x - centre inside a sum, where the centre is constant along the sum's axes.
class Deviations {
 public:
  Deviations(const Graph& graph, const Node& sum, NodeId difference)
      : graph_(graph), axes_(sum.axes) {
    if (!graph[difference].is(Op::Sub)) return;
    x = graph[difference].operands[0];
    NodeId spread = graph[difference].operands[1];
    if (graph[spread].kind == NodeKind::Broadcast) spread = graph[spread].operands[0];
    if (graph[x].shape == graph[difference].shape && hasOneForEachRow(graph[spread]))
      centre_ = pastReshapes(spread);
  }

  /// The node of the max, if that is the centre.
  std::optional<NodeId> max() const {
    return centre_ && reducesX(*centre_, Combiner::Max) ? centre_ : std::nullopt;
  }

  bool isAboutMean() const {
    if (!centre_ || !graph_[*centre_].is(Op::Div)) return false;
    const Node& mean = graph_[*centre_];
    return reducesX(pastReshapes(mean.operands[0]), Combiner::Sum) && isRowLength(mean.operands[1]);
  }

  NodeId x = 0;

 private:
  bool hasOneForEachRow(const Node& node) const {
    std::vector<Extent> shape = node.shape;
    shape.insert(shape.begin(), graph_[x].rank() - node.rank(), 1);
    std::vector<Extent> rows = graph_[x].shape;
    for (const int axis : axes_) rows[axis] = 1;
    return shape == rows;
  }

  /// Goes back through reshapes and clones, which keep the elements and their order.
  NodeId pastReshapes(NodeId id) const {
    while (graph_[id].kind == NodeKind::Reshape || graph_[id].isClone())
      id = graph_[id].operands[0];
    return id;
  }

  bool reducesX(NodeId id, Combiner combiner) const {
    const Node& node = graph_[id];
    return node.kind == NodeKind::Reduce && node.combiner == combiner && node.operands[0] == x &&
           node.axes == axes_;
  }

  bool isRowLength(NodeId id) const {
    Extent length = 1;
    for (const int axis : axes_) length = length * graph_[x].shape[axis];
    if (graph_[id].is(Op::Cast)) id = graph_[id].operands[0];
    const Node& node = graph_[id];
    if (node.kind == NodeKind::Size) return node.extent == length;
    const std::optional<int64_t> constant = length.constant();
    return node.kind == NodeKind::Constant && constant &&
           sameBits(node.value, castScalar(*constant, node.dtype));
  }

  const Graph& graph_;
  llvm::SmallVector<int, 4> axes_;
  std::optional<NodeId> centre_;
};

Node reductionLike(Node node, NodeId x, Combiner combiner, int part) {
  node.operands = {x};
  node.combiner = combiner;
  node.part = part;
  return node;
}

Node arithmeticLike(const Node& like, Op op, NodeId a, NodeId b) {
  return {.kind = NodeKind::Elementwise,
          .dtype = like.dtype,
          .shape = like.shape,
          .operands = {a, b},
          .op = op,
          .name = like.name,
          .location = like.location};
}

bool isCovariance(const Graph& graph, const Node& sum) {
  const Node& term = graph[sum.operands[0]];
  return term.is(Op::Mul) && llvm::all_of(term.operands, [&](NodeId factor) {
           return Deviations(graph, sum, factor).isAboutMean();
         });
}

/// Finds the sums to rewrite, and the maxes that they depend on.
struct Rewrites {
  explicit Rewrites(const Graph& graph) {
    llvm::SmallDenseSet<NodeId, 4> in_covariances;
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& sum = graph[id];
      if (sum.kind != NodeKind::Reduce || sum.combiner != Combiner::Sum ||
          categoryOf(sum.dtype) != Category::Float)
        continue;
      const Node& term = graph[sum.operands[0]];
      const bool is_square = term.is(Op::Mul) && term.operands[0] == term.operands[1];
      if (!is_square && isCovariance(graph, sum))
        in_covariances.insert(term.operands.begin(), term.operands.end());
      if (!is_square && !term.is(Op::Exp)) continue;
      const Deviations deviations(graph, sum, term.operands[0]);
      if (is_square && deviations.isAboutMean()) squares[id] = deviations.x;
      if (const std::optional<NodeId> max = deviations.max(); max && !is_square) {
        exponentials[id] = *max;
        maxes.push_back(*max);
      }
    }
    // A covariance takes its second pass anyway, and plain squares then cost less than Welford's.
    for (const auto& [id, x] : llvm::make_early_inc_range(squares)) {
      if (in_covariances.contains(graph[graph[id].operands[0]].operands[0])) squares.erase(id);
    }
  }

  /// Maps each sum of squared deviations to its x.
  llvm::SmallDenseMap<NodeId, NodeId, 4> squares;
  /// Maps each sum of exponentials to its max.
  llvm::SmallDenseMap<NodeId, NodeId, 4> exponentials;
  std::vector<NodeId> maxes;
};

}  // namespace

Graph fuseStatistics(const Graph& graph) {
  const Rewrites rewrites(graph);
  if (rewrites.squares.empty() && rewrites.exponentials.empty()) return graph;
  GraphCopier copier(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = copier.translated(id);
    if (llvm::is_contained(rewrites.maxes, id)) node.combiner = Combiner::MaxSumExp;
    if (const auto x = rewrites.squares.find(id); x != rewrites.squares.end())
      node = reductionLike(node, copier.newId(x->second), Combiner::Welford, 1);
    if (const auto found = rewrites.exponentials.find(id); found != rewrites.exponentials.end()) {
      const NodeId max = copier.newId(found->second);
      const NodeId sum = copier.keep(
          id, reductionLike(node, copier.kept(max).operands[0], Combiner::MaxSumExp, 1));
      // The written-out sum is NaN if the max is infinite. Adding max - max keeps that.
      const NodeId nan_if_infinite = copier.keep(id, arithmeticLike(node, Op::Sub, max, max));
      node = arithmeticLike(node, Op::Add, sum, nan_if_infinite);
    }
    copier.keep(id, std::move(node));
  }
  // A new reduction may repeat one that the graph had, as a softmax's does a log-sum-exp's.
  return simplify(std::move(copier).finish());
}

}  // namespace fusewright
