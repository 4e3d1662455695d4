#include "simplify/find_attention.h"

#include <numbers>

#include "ir/contraction.h"
#include "ir/uses.h"
#include "llvm/ADT/SetVector.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

bool isPlainMatmul(const Graph& graph, const Node& node) {
  return node.kind == NodeKind::Matmul && node.operands.size() == 2 &&
         !isWideningMatmul(graph, node);
}

// This is far more nodes than a score function has, and far fewer than a kernel may have.
constexpr size_t max_searched_nodes = 64;

class Matcher {
 public:
  Matcher(const Graph& graph, const Uses& uses, NodeId output)
      : graph_(graph),
        uses_(uses),
        found_{.output = output},
        keys_(graph[graph[output].operands[0]].shape.back()) {}

  std::optional<WrittenAttention> run() && {
    const NodeId weights = pastNanGuard(pastMoves(graph_[found_.output].operands[0]));
    const std::optional<NodeId> logits = logitsOfSoftmax(weights);
    if (!logits || !findPath(*logits) || !isPrivate() || !findEarlyUsers()) return std::nullopt;
    return std::move(found_);
  }

 private:
  /// The node, if it is that elementwise op, or else null.
  const Node* op(NodeId id, Op wanted) const {
    const Node& node = graph_[id];
    return node.is(wanted) ? &node : nullptr;
  }
  /// As `op`, and it also records the node as an inner one, which nothing outside the match may
  /// use.
  const Node* claim(NodeId id, Op wanted) {
    if (op(id, wanted) != nullptr) inner_.insert(id);
    return op(id, wanted);
  }

  /// Whether it is a view that keeps the elements in order, and its operand's last axis is the
  /// keys.
  bool keepsKeys(const Node& node) const {
    const Node& from = graph_[node.operands[0]];
    llvm::ArrayRef<Extent> shape = from.shape;
    // An einsum adds axes of one element, and moves them about.
    while (!shape.empty() && shape.back() == 1 && keys_ != 1) shape = shape.drop_back();
    if (shape.empty() || shape.back() != keys_) return false;
    if (node.kind != NodeKind::Permute) return node.kind == NodeKind::Reshape;
    auto order = node.axes;
    llvm::erase_if(order, [&](int axis) { return from.shape[axis] == 1; });
    return llvm::is_sorted(order);
  }
  bool endsInKeys(NodeId id) const { return graph_[id].shape.back() == keys_; }

  /// Goes back from `id` through reshapes, copies, and the rounding to the values' dtype.
  NodeId pastMoves(NodeId id) {
    for (;; id = graph_[id].operands[0]) {
      const Node& node = graph_[id];
      if (node.operands.empty()) return id;
      const bool rounds = op(id, Op::Cast) != nullptr &&
                          graph_[node.operands[0]].dtype == DType::F32 && isNarrowFloat(node.dtype);
      if (!rounds && !node.isClone() && !keepsKeys(node)) return id;
      inner_.insert(id);
    }
  }

  /// Exporters spell PyTorch's attention with where(isnan(p), 0, p).
  NodeId pastNanGuard(NodeId id) {
    const Node* guard = claim(id, Op::Where);
    const Node* test = guard != nullptr ? claim(guard->operands[0], Op::Ne) : nullptr;
    if (test == nullptr || test->operands[0] != test->operands[1] ||
        uniformValue(graph_, guard->operands[1]) != 0)
      return id;
    const Node* widened = op(test->operands[0], Op::Cast);
    if (widened != nullptr) inner_.insert(test->operands[0]);
    if ((widened != nullptr ? widened : test)->operands[0] != guard->operands[2]) return id;
    found_.zeroes_nans = true;
    return pastMoves(guard->operands[2]);
  }

  /// If `id` is one number for each row of `like`, broadcast along that row, returns those numbers.
  std::optional<NodeId> perRow(NodeId id, const Node& like) const {
    if (graph_[id].kind == NodeKind::Broadcast) id = graph_[id].operands[0];
    std::vector<Extent> column = like.shape;
    column.back() = 1;
    if (graph_[id].shape != column) return std::nullopt;
    return pastReshapes(id);
  }

  NodeId pastReshapes(NodeId id) const {
    while (graph_[id].kind == NodeKind::Reshape) id = graph_[id].operands[0];
    return id;
  }

  bool isStatistic(NodeId id, NodeId logits, int part) const {
    const Node& node = graph_[id];
    return node.kind == NodeKind::Reduce && node.combiner == Combiner::MaxSumExp &&
           node.part == part && node.operands[0] == logits &&
           llvm::ArrayRef(node.axes).equals(graph_[logits].rank() - 1);
  }

  /// The sum that the weights are divided by, or multiplied by the reciprocal of.
  std::optional<NodeId> divisorOf(const Node& weights) const {
    const std::optional<NodeId> row = perRow(weights.operands[1], weights);
    if (!row || weights.op == Op::Div) return row;
    const Node* reciprocal = op(*row, Op::Div);
    if (reciprocal == nullptr || uniformValue(graph_, reciprocal->operands[0]) != 1)
      return std::nullopt;
    return pastReshapes(reciprocal->operands[1]);
  }

  /// If `id` is exp(a - b) in either of its spellings, returns the subtraction.
  const Node* exponentOf(NodeId id) {
    if (const Node* exact = claim(id, Op::Exp)) return claim(exact->operands[0], Op::Sub);
    const Node* fast = claim(id, Op::FastExp2);
    const Node* scaled = fast != nullptr ? claim(fast->operands[0], Op::Mul) : nullptr;
    if (scaled == nullptr ||
        uniformValue(graph_, scaled->operands[1]) != std::numbers::log2e_v<float>)
      return nullptr;
    return claim(scaled->operands[0], Op::Sub);
  }

  /// When `fuseStatistics` rewrites a written-out sum, it adds max - max, which keeps the NaN of an
  /// infinite max. The fused kernel gives that NaN anyway, so this looks through the term.
  NodeId pastInfinityTerm(NodeId sum, NodeId max) const {
    const Node* total = op(sum, Op::Add);
    const Node* term = total != nullptr ? op(total->operands[1], Op::Sub) : nullptr;
    return term != nullptr && llvm::count(term->operands, max) == 2 ? total->operands[0] : sum;
  }

  std::optional<NodeId> logitsOfSoftmax(NodeId id) {
    const Node* weights = claim(id, op(id, Op::Div) != nullptr ? Op::Div : Op::Mul);
    const Node* shifted = weights != nullptr ? exponentOf(weights->operands[0]) : nullptr;
    if (shifted == nullptr || shifted->rank() == 0) return std::nullopt;
    const NodeId logits = shifted->operands[0];
    const std::optional<NodeId> max = perRow(shifted->operands[1], *weights);
    const std::optional<NodeId> sum = divisorOf(*weights);
    if (!max || !sum || graph_[logits].shape != weights->shape) return std::nullopt;
    found_.max = *max;
    found_.sum = pastInfinityTerm(*sum, *max);
    if (!isStatistic(found_.max, logits, 0) || !isStatistic(found_.sum, logits, 1))
      return std::nullopt;
    return logits;
  }

  /// Goes back from the logits through ops that keep each score in its place, to the nearest
  /// matmul.
  bool findPath(NodeId logits) {
    llvm::SmallSetVector<NodeId, 16> seen;
    seen.insert(logits);
    for (size_t next = 0; next < std::min(seen.size(), max_searched_nodes) && found_.path.empty();
         ++next) {
      const Node& node = graph_[seen[next]];
      if (isPlainMatmul(graph_, node)) found_.path = {seen[next]};
      if (node.kind != NodeKind::Elementwise && (node.operands.empty() || !keepsKeys(node)))
        continue;
      for (const NodeId operand : node.operands) {
        if (graph_[operand].rank() > 0) seen.insert(operand);
      }
    }
    if (found_.path.empty()) return false;
    // Any other user of these nodes will make `isPrivate` fail.
    auto between = llvm::to_vector(seen);
    llvm::sort(between);
    for (const NodeId id : between) {
      const Node& node = graph_[id];
      const auto is_on_path = [&](NodeId operand) {
        return llvm::is_contained(found_.path, operand);
      };
      if (llvm::any_of(node.operands, is_on_path) &&
          (node.kind == NodeKind::Elementwise || keepsKeys(node)))
        found_.path.push_back(id);
    }
    inner_.insert(found_.path.begin(), found_.path.end());
    return found_.path.back() == logits && endsInKeys(found_.path[0]) && endsInKeys(logits);
  }

  /// Fills in `early_users`. Returns false if one of them cannot be moved behind the output.
  bool findEarlyUsers() {
    llvm::SmallSetVector<NodeId, 16> reached;
    reached.set_union(std::array{found_.max, found_.sum});
    for (size_t next = 0; next < reached.size(); ++next) {
      for (const NodeId user : uses_.users[reached[next]]) {
        if (user < found_.output && !inner_.contains(user)) reached.insert(user);
      }
    }
    found_.early_users.assign(reached.begin() + 2, reached.end());
    llvm::sort(found_.early_users);
    return !reached.contains(graph_[found_.output].operands[1]) &&
           llvm::all_of(found_.early_users, [&](NodeId id) {
             return graph_[id].kind == NodeKind::Elementwise || graph_[id].isView();
           });
  }

  /// Whether only the match itself uses the values that have an element for each score.
  bool isPrivate() const {
    const auto is_in_match = [&](NodeId user) {
      return inner_.contains(user) || user == found_.output || user == found_.max ||
             user == found_.sum;
    };
    return !inner_.contains(graph_[found_.output].operands[1]) &&
           llvm::all_of(inner_, [&](NodeId id) {
             return !uses_.is_output[id] && llvm::all_of(uses_.users[id], is_in_match);
           });
  }

  const Graph& graph_;
  const Uses& uses_;
  WrittenAttention found_;
  Extent keys_;
  /// The values with an element for each score.
  llvm::SmallSetVector<NodeId, 16> inner_;
};

}  // namespace

std::optional<double> uniformValue(const Graph& graph, NodeId id) {
  const Node& node = graph[viewedNode(graph, id)];
  const auto* real = std::get_if<double>(&node.value);
  return node.kind == NodeKind::Constant && real != nullptr ? std::optional(*real) : std::nullopt;
}

std::optional<Scaling> scalingOf(const Graph& graph, const Node& node) {
  if (!node.is(Op::Mul) && !node.is(Op::Div)) return std::nullopt;
  const int side = node.is(Op::Mul) && !uniformValue(graph, node.operands[1]) ? 0 : 1;
  const std::optional<double> constant = uniformValue(graph, node.operands[side]);
  if (!constant) return std::nullopt;
  return Scaling{node.operands[1 - side], *constant};
}

std::vector<WrittenAttention> findAttention(const Graph& graph) {
  std::vector<WrittenAttention> all;
  std::optional<Uses> uses;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!isPlainMatmul(graph, graph[id])) continue;
    if (!uses) uses.emplace(graph);
    std::optional<WrittenAttention> found = Matcher(graph, *uses, id).run();
    // One attention's output cannot be the next one's scores.
    const auto feeds = [&](const WrittenAttention& earlier) {
      return earlier.output == found->path[0];
    };
    if (found && llvm::none_of(all, feeds)) all.push_back(std::move(*found));
  }
  return all;
}

}  // namespace fusewright
