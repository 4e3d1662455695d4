#include "simplify/find_attention_gradient.h"

#include <map>
#include <numbers>
#include <set>

#include "ir/contraction.h"
#include "llvm/ADT/SetVector.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

// This is far more nodes than a score function and its derivative have, and far fewer than a kernel
// may have.
constexpr size_t max_gradient_nodes = 128;

bool isBareMatmul(const Graph& graph, const Node& node) {
  return node.kind == NodeKind::Matmul && node.operands.size() == 2 &&
         !isWideningMatmul(graph, node) && !isByteProduct(node);
}

/// Whether it is a view that keeps each matrix, and changes only how the batch axes are grouped.
bool keepsMatrices(const Graph& graph, const Node& node) {
  if (!node.isView() || node.rank() < 2 || !keepsOrder(graph, node)) return false;
  const llvm::ArrayRef<Extent> from = graph[node.operands[0]].shape;
  return from.take_back(2) == llvm::ArrayRef(node.shape).take_back(2);
}

bool transposesMatrices(const Node& node) {
  if (node.kind != NodeKind::Permute || node.rank() < 2) return false;
  const llvm::ArrayRef<int> axes = node.axes;
  return llvm::is_sorted(axes.drop_back(2)) &&
         axes.take_back(2).equals({node.rank() - 1, node.rank() - 2});
}

bool keepsPlaces(const Graph& graph, const Node& node) {
  return node.kind == NodeKind::Elementwise || keepsMatrices(graph, node);
}

class GradientMatcher {
 public:
  GradientMatcher(const Graph& graph, const Uses& uses, NodeId exponential)
      : graph_(graph), uses_(uses), found_{.exponential = exponential} {}

  std::optional<AttentionGradient> run() && {
    const std::optional<NodeId> logits = logitsOfExponential();
    const std::optional<NodeId> scores = logits ? nearestMatmul(*logits) : std::nullopt;
    if (!logits || !scores || !followUsers(*scores)) return std::nullopt;
    findPath(*logits);
    const std::optional<NodeId> second = secondMatmul();
    if (second && !followUsers(*second)) return std::nullopt;
    if (!isClosed() || !productsUseWeights()) return std::nullopt;
    if (!storedNodes().empty()) keepProductsForKeys();
    found_.stored = storedNodes();
    if (!mayStore()) return std::nullopt;

    for (const auto& [id, is_transposed] : inner_) found_.inner.push_back(id);
    for (const auto& [id, product] : products_) found_.products.push_back(product);
    found_.vanishes_with_weights = vanishesWithWeights();
    return std::move(found_);
  }

 private:
  /// Whether the value is broadcast along the last axis.
  bool isPerRow(NodeId id) const {
    const Node& node = graph_[id];
    const llvm::ArrayRef<Extent> shape =
        node.kind == NodeKind::Broadcast ? graph_[node.operands[0]].shape : node.shape;
    return !shape.empty() && shape.back() == 1;
  }

  /// The exponent is the logits minus one or more numbers for each row.
  std::optional<NodeId> logitsOfExponential() const {
    const Node& exponential = graph_[found_.exponential];
    NodeId exponent = exponential.operands[0];
    if (exponential.is(Op::FastExp2)) {
      const std::optional<Scaling> scaling = scalingOf(graph_, graph_[exponent]);
      if (!scaling || scaling->constant != std::numbers::log2e_v<float>) return std::nullopt;
      exponent = scaling->operand;
    }
    // In 16 bits, the difference is rounded and widened again.
    while (graph_[exponent].is(Op::Cast)) exponent = graph_[exponent].operands[0];
    NodeId logits = exponent;
    while (graph_[logits].is(Op::Sub) && isPerRow(graph_[logits].operands[1]))
      logits = graph_[logits].operands[0];
    return logits != exponent ? std::optional(logits) : std::nullopt;
  }

  /// Goes back from these nodes, through ops that keep each element in its place.
  std::optional<NodeId> nearestMatmul(llvm::ArrayRef<NodeId> start) const {
    llvm::SmallSetVector<NodeId, 16> seen;
    seen.set_union(start);
    for (size_t next = 0; next < std::min(seen.size(), max_gradient_nodes); ++next) {
      const Node& node = graph_[seen[next]];
      if (inner_.contains(seen[next])) continue;
      if (isBareMatmul(graph_, node)) return seen[next];
      if (keepsPlaces(graph_, node)) seen.set_union(node.operands);
    }
    return std::nullopt;
  }

  /// Adds the matmul and all that is made from it to the inner nodes. Returns false if they are too
  /// many, or if no matmul takes any.
  bool followUsers(NodeId matmul) {
    std::vector<NodeId> waiting{matmul};
    inner_[matmul] = false;
    while (!waiting.empty()) {
      const NodeId id = waiting.back();
      waiting.pop_back();
      if (inner_.size() > max_gradient_nodes) return false;
      for (const NodeId user : uses_.users[id]) {
        const Node& node = graph_[user];
        if (isBareMatmul(graph_, node)) {
          addProduct(user, id);
          continue;
        }
        const std::optional<bool> is_transposed = orientationOf(node, inner_[id]);
        if (is_transposed && inner_.emplace(user, *is_transposed).second) waiting.push_back(user);
      }
    }
    if (products_.empty()) return false;
    dropOtherWork();
    return true;
  }

  /// Takes out the inner nodes that no product needs. Those stay that come before the last product
  /// and read nothing more, such as a cast, since less may then be stored.
  void dropOtherWork() {
    std::set<NodeId> kept{found_.exponential};
    for (const auto& [id, product] : products_) kept.insert(operandOf(product));
    for (const auto& [id, is_transposed] : llvm::reverse(inner_)) {
      if (kept.contains(id)) kept.insert(graph_[id].operands.begin(), graph_[id].operands.end());
    }
    const auto is_at_hand = [&](NodeId id) {
      return inner_.contains(id) ? kept.contains(id) : uniformValue(graph_, id).has_value();
    };
    for (const auto& [id, is_transposed] : inner_) {
      if (id < lastProduct() && llvm::all_of(graph_[id].operands, is_at_hand)) kept.insert(id);
    }
    std::erase_if(inner_, [&](const auto& entry) { return !kept.contains(entry.first); });
  }

  NodeId lastProduct() const { return products_.rbegin()->first; }

  bool isInMatch(NodeId id) const { return inner_.contains(id) || products_.contains(id); }

  std::vector<NodeId> storedNodes() const {
    std::vector<NodeId> stored;
    for (const auto& [id, is_transposed] : inner_) {
      const auto is_in_match = [&](NodeId user) { return isInMatch(user); };
      if (uses_.is_output[id] || !llvm::all_of(uses_.users[id], is_in_match)) stored.push_back(id);
    }
    return stored;
  }

  /// Once scores pass through memory anyway, the products for the queries read theirs from there
  /// too. That saves the kernel that would compute both first products again.
  void keepProductsForKeys() {
    const auto is_for_queries = [](const auto& entry) { return !entry.second.sums_queries; };
    if (llvm::all_of(products_, is_for_queries)) return;
    std::erase_if(products_, is_for_queries);
    dropOtherWork();
  }

  /// A kernel stores the values one by one, and cannot wait for anything that is made from them.
  bool mayStore() const {
    std::set<NodeId> readers;
    for (const NodeId id : found_.stored) {
      if (packingUnit(graph_[id].dtype) > 1) return false;
      for (const NodeId user : uses_.users[id]) {
        if (!isInMatch(user)) readers.insert(user);
      }
    }
    for (const NodeId id : readers) {
      if (id > lastProduct()) break;
      if (isInMatch(id)) return false;
      readers.insert(uses_.users[id].begin(), uses_.users[id].end());
    }
    return true;
  }

  /// Whether a user of an inner node has the shape [S, L]. Gives nothing if it is no inner node.
  std::optional<bool> orientationOf(const Node& user, bool operand_is_transposed) const {
    if (transposesMatrices(user)) return !operand_is_transposed;
    if (!keepsPlaces(graph_, user)) return std::nullopt;
    if (operand_is_transposed && user.operands.size() > 1) return std::nullopt;
    return operand_is_transposed;
  }

  void addProduct(NodeId matmul, NodeId operand) {
    const int side = graph_[matmul].operands[0] == operand ? 0 : 1;
    products_[matmul] = {matmul, side, inner_[operand] != (side == 1)};
  }

  void findPath(NodeId logits) {
    std::set<NodeId> path{logits};
    for (const auto& [id, is_transposed] : llvm::reverse(inner_)) {
      if (!path.contains(id)) continue;
      for (const NodeId operand : graph_[id].operands) {
        if (inner_.contains(operand)) path.insert(operand);
      }
    }
    found_.scores.path.assign(path.begin(), path.end());
  }

  /// The inner nodes that are made from the exponential.
  std::set<NodeId> weightedNodes() const {
    std::set<NodeId> weighted{found_.exponential};
    for (const auto& [id, is_transposed] : inner_) {
      const auto is_weighted = [&](NodeId operand) { return weighted.contains(operand); };
      if (llvm::any_of(graph_[id].operands, is_weighted)) weighted.insert(id);
    }
    return weighted;
  }

  /// The gradient of the weights: a matmul that meets them after the exponential.
  std::optional<NodeId> secondMatmul() const {
    std::vector<NodeId> operands;
    for (const NodeId id : weightedNodes()) llvm::append_range(operands, graph_[id].operands);
    return nearestMatmul(operands);
  }

  /// Whether no product's result, which must come from another kernel, flows back into the match.
  bool isClosed() const {
    const auto is_inner = [&](NodeId id) { return inner_.contains(id); };
    return llvm::all_of(products_, [&](const auto& entry) {
      return !is_inner(entry.first) && !llvm::all_of(graph_[entry.first].operands, is_inner);
    });
  }

  NodeId operandOf(const GradientProduct& product) const {
    return graph_[product.matmul].operands[product.side];
  }

  bool productsUseWeights() const {
    const std::set<NodeId> weighted = weightedNodes();
    return llvm::all_of(
        products_, [&](const auto& entry) { return weighted.contains(operandOf(entry.second)); });
  }

  bool vanishesWithWeights() const {
    std::set<NodeId> vanishing{found_.exponential};
    const auto vanishes = [&](NodeId id) {
      return vanishing.contains(id) || uniformValue(graph_, id) == 0;
    };
    for (const auto& [id, is_transposed] : inner_) {
      if (keepsZeros(graph_[id], vanishes)) vanishing.insert(id);
    }
    return llvm::all_of(products_,
                        [&](const auto& entry) { return vanishes(operandOf(entry.second)); });
  }

  /// Whether the node is zero where those of its operands are that `vanishes` holds for.
  static bool keepsZeros(const Node& node, llvm::function_ref<bool(NodeId)> vanishes) {
    const llvm::ArrayRef<NodeId> operands = node.operands;
    if (node.isView()) return vanishes(operands[0]);
    if (node.kind != NodeKind::Elementwise) return false;
    switch (node.op) {
      case Op::Cast: return bitsOf(node.dtype) >= 16 && vanishes(operands[0]);
      case Op::Clone:
      case Op::Neg:
      case Op::Div: return vanishes(operands[0]);
      case Op::Mul: return llvm::any_of(operands, vanishes);
      case Op::Add:
      case Op::Sub: return llvm::all_of(operands, vanishes);
      case Op::Fma: return llvm::any_of(operands.take_front(2), vanishes) && vanishes(operands[2]);
      case Op::Where: return llvm::all_of(operands.drop_front(), vanishes);
      default: return false;
    }
  }

  const Graph& graph_;
  const Uses& uses_;
  AttentionGradient found_;
  /// For each inner node, whether it is transposed.
  std::map<NodeId, bool> inner_;
  std::map<NodeId, GradientProduct> products_;
};

}  // namespace

std::vector<AttentionGradient> findAttentionGradients(const Graph& graph, const Uses& uses) {
  std::vector<AttentionGradient> all;
  std::set<NodeId> taken;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!graph[id].is(Op::Exp) && !graph[id].is(Op::FastExp2)) continue;
    std::optional<AttentionGradient> found = GradientMatcher(graph, uses, id).run();
    if (!found) continue;
    std::vector<NodeId> nodes = found->inner;
    for (const GradientProduct& product : found->products) nodes.push_back(product.matmul);
    // Two matches may meet in a matmul, or be the same if there are two exponentials.
    if (llvm::any_of(nodes, [&](NodeId own) { return taken.contains(own); })) continue;
    taken.insert(nodes.begin(), nodes.end());
    all.push_back(std::move(*found));
  }
  return all;
}

}  // namespace fusewright
