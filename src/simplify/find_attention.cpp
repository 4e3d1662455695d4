#include "simplify/find_attention.h"

#include <numbers>

#include "ir/contraction.h"
#include "ir/uses.h"
#include "llvm/ADT/SetVector.h"
#include "simplify/source_search.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

bool isAttentionMatmul(const Graph& graph, const Node& node) {
  return node.kind == NodeKind::Matmul && !isWideningMatmul(graph, node) && !isByteProduct(node);
}

bool hasBias(const Node& matmul) {
  return matmul.operands.size() > 2;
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

  /// Gives nothing unless the weights are made as `softmax` makes them.
  std::optional<OrObstacle<WrittenAttention>> matchPlainSoftmax() {
    const NodeId weights = pastNanGuard(pastMoves(graph_[found_.output].operands[0]));
    const std::optional<NodeId> logits = logitsOfSoftmax(weights);
    if (!logits) return std::nullopt;
    statistics_ = {found_.max, found_.sum};
    return matchAround(*logits);
  }

  OrObstacle<WrittenAttention> matchAnySoftmax() {
    OrObstacle<SoftmaxForm> form = findSoftmaxForm(graph_, uses_, found_.output);
    if (const auto* obstacle = std::get_if<AttentionObstacle>(&form)) return *obstacle;
    const auto& [logits, steps] = found_.form.emplace(std::get<SoftmaxForm>(std::move(form)));
    for (const auto& [id, step] : steps) {
      if (step.isStatistic())
        statistics_.push_back(id);
      else
        inner_.insert(id);
    }
    found_.max = statistics_.front();
    return matchAround(logits);
  }

  bool hasNanGuard() const { return found_.zeroes_nans; }

 private:
  using Problem = AttentionObstacle::Kind;

  /// Matches all but the softmax, whose nodes are in `inner_` and `statistics_`.
  OrObstacle<WrittenAttention> matchAround(NodeId logits) {
    if (const std::optional<AttentionObstacle> obstacle = findPath(logits)) return *obstacle;
    if (const std::optional<AttentionObstacle> obstacle = findOtherUse(logits)) return *obstacle;
    if (const std::optional<AttentionObstacle> obstacle = findEarlyUsers()) return *obstacle;
    return found_;
  }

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
    llvm::ArrayRef<Extent> shape = graph_[node.operands[0]].shape;
    // An einsum adds axes of one element, and moves them about.
    while (!shape.empty() && shape.back() == 1 && keys_ != 1) shape = shape.drop_back();
    return !shape.empty() && shape.back() == keys_ && keepsOrder(graph_, node);
  }
  bool keepsPlaces(const Node& node) const {
    return node.kind == NodeKind::Elementwise || (!node.operands.empty() && keepsKeys(node));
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
  /// matmul. One with a bias is more likely a layer that makes a term of the scores, so it counts
  /// only if there is no other.
  std::optional<AttentionObstacle> findPath(NodeId logits) {
    llvm::SmallSetVector<NodeId, 16> seen;
    seen.insert(logits);
    for (size_t next = 0; next < std::min(seen.size(), max_searched_nodes); ++next) {
      const Node& node = graph_[seen[next]];
      if (isAttentionMatmul(graph_, node)) {
        if (found_.path.empty() || !hasBias(node)) found_.path = {seen[next]};
        if (!hasBias(node)) break;
      }
      if (!keepsPlaces(node)) continue;
      for (const NodeId operand : node.operands) {
        if (graph_[operand].rank() > 0) seen.insert(operand);
      }
    }
    if (found_.path.empty()) return obstacleAmong(seen.getArrayRef());
    // Any other user of these nodes is an obstacle, which `findOtherUse` finds.
    auto between = llvm::to_vector(seen);
    llvm::sort(between);
    for (const NodeId id : between) {
      const auto is_on_path = [&](NodeId operand) {
        return llvm::is_contained(found_.path, operand);
      };
      if (llvm::any_of(graph_[id].operands, is_on_path) && keepsPlaces(graph_[id]))
        found_.path.push_back(id);
    }
    inner_.insert(found_.path.begin(), found_.path.end());
    if (found_.path.back() == logits && endsInKeys(found_.path[0]) && endsInKeys(logits))
      return std::nullopt;
    return obstacleAmong(seen.getArrayRef());
  }

  /// Of the sources of the logits, the one that hides a matmul from `findPath`.
  AttentionObstacle obstacleAmong(llvm::ArrayRef<NodeId> sources) const {
    const auto is_matmul = [&](NodeId id) { return graph_[id].kind == NodeKind::Matmul; };
    const auto* found = llvm::find_if(sources, [&](NodeId id) {
      return !keepsPlaces(graph_[id]) && nearestSource(graph_, id, is_matmul);
    });
    return {Problem::BeforeSoftmax, found != sources.end() ? *found : sources.back()};
  }

  /// Fills in `early_users`. It is an obstacle if one of them cannot be moved behind the output.
  std::optional<AttentionObstacle> findEarlyUsers() {
    llvm::SmallSetVector<NodeId, 16> reached;
    reached.set_union(statistics_);
    for (size_t next = 0; next < reached.size(); ++next) {
      for (const NodeId user : uses_.users[reached[next]]) {
        if (user < found_.output && !inner_.contains(user)) reached.insert(user);
      }
    }
    found_.early_users.assign(reached.begin() + statistics_.size(), reached.end());
    llvm::sort(found_.early_users);
    const NodeId values = graph_[found_.output].operands[1];
    for (const NodeId id : found_.early_users) {
      if (id == values || (graph_[id].kind != NodeKind::Elementwise && !graph_[id].isView()))
        return AttentionObstacle{Problem::UsesStatistics, id};
    }
    return std::nullopt;
  }

  /// Only the match itself may use the values that have an element for each score.
  std::optional<AttentionObstacle> findOtherUse(NodeId logits) const {
    for (const NodeId id : inner_) {
      const bool has_scores = id <= logits;
      if (uses_.is_output[id])
        return AttentionObstacle{has_scores ? Problem::ReturnsScores : Problem::ReturnsWeights, id};
      for (const NodeId user : uses_.users[id]) {
        const bool is_in_match =
            user == found_.output ? !llvm::is_contained(llvm::drop_begin(graph_[user].operands), id)
                                  : inner_.contains(user) || llvm::is_contained(statistics_, user);
        if (!is_in_match)
          return AttentionObstacle{has_scores ? Problem::UsesScores : Problem::UsesWeights, user};
      }
    }
    return std::nullopt;
  }

  const Graph& graph_;
  const Uses& uses_;
  WrittenAttention found_;
  Extent keys_;
  /// The values with an element for each score.
  llvm::SmallSetVector<NodeId, 16> inner_;
  /// The softmax's reductions.
  llvm::SmallVector<NodeId, 4> statistics_;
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

OrObstacle<WrittenAttention> matchAttention(const Graph& graph, const Uses& uses, NodeId output) {
  Matcher matcher(graph, uses, output);
  const std::optional<OrObstacle<WrittenAttention>> plain = matcher.matchPlainSoftmax();
  // No other form has a guard. Any other obstacle may be a step of one, such as a second maximum.
  if (plain && (std::holds_alternative<WrittenAttention>(*plain) || matcher.hasNanGuard()))
    return *plain;
  return Matcher(graph, uses, output).matchAnySoftmax();
}

std::vector<WrittenAttention> findAttentionOfAnyForm(const Graph& graph) {
  std::vector<WrittenAttention> all;
  std::optional<Uses> uses;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!isAttentionMatmul(graph, graph[id])) continue;
    if (!uses) uses.emplace(graph);
    OrObstacle<WrittenAttention> match = matchAttention(graph, *uses, id);
    auto* found = std::get_if<WrittenAttention>(&match);
    // One attention's output cannot be the next one's scores.
    const auto feeds = [&](const WrittenAttention& earlier) {
      return earlier.output == found->path[0];
    };
    if (found != nullptr && llvm::none_of(all, feeds)) all.push_back(std::move(*found));
  }
  return all;
}

bool isPlain(const Graph& graph, const WrittenAttention& attention) {
  return !attention.form && !hasBias(graph[attention.path[0]]) && !hasBias(graph[attention.output]);
}

std::vector<WrittenAttention> findAttention(const Graph& graph) {
  std::vector<WrittenAttention> all = findAttentionOfAnyForm(graph);
  llvm::erase_if(all, [&](const WrittenAttention& found) { return !isPlain(graph, found); });
  return all;
}

}  // namespace fusewright
