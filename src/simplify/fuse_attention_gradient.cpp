#include "simplify/fuse_attention_gradient.h"

#include <fmt/format.h>

#include <set>

#include "simplify/attention_support.h"
#include "simplify/exact_scores.h"
#include "simplify/find_attention_gradient.h"

namespace fusewright {
namespace {

// A warp keeps its sums in registers. They have room for so many columns.
constexpr int64_t max_summed_columns = 256;

/// The products of one kernel, which all sum along the same axis.
struct GradientChain {
  const AttentionGradient* gradient = nullptr;
  llvm::SmallVector<GradientProduct, 2> products;
  /// Whether it is the one that gives the match's stored values.
  bool stores = false;
  /// The nodes before the last product that are made from the chain's other results. They must be
  /// moved behind the chain.
  std::set<NodeId> early_users;
};

Extent headSizeOf(const Graph& graph, const GradientProduct& product) {
  return graph[product.matmul].shape.rbegin()[product.side];
}

AttentionProducts productsOf(const Graph& graph, const AttentionGradient& gradient) {
  AttentionProducts products{.max_head_size = max_summed_columns,
                             .logits = graph[gradient.exponential].dtype};
  for (const NodeId id : gradient.inner) {
    if (graph[id].kind != NodeKind::Matmul) continue;
    products.first.push_back(id);
    products.head_sizes.push_back(graph[graph[id].operands[0]].shape.back());
  }
  for (const GradientProduct& product : gradient.products) {
    products.last.push_back(product.matmul);
    products.head_sizes.push_back(headSizeOf(graph, product));
  }
  return products;
}

/// All up to `late` that is made from `early`, which is itself left out. Gives nothing if one of
/// those nodes cannot be moved behind `late`.
std::optional<std::set<NodeId>> movableUsers(const Graph& graph, const Uses& uses,
                                             const AttentionGradient& gradient,
                                             llvm::ArrayRef<NodeId> early, NodeId late) {
  std::set<NodeId> reached;
  const auto add_users = [&](NodeId id) {
    for (const NodeId user : uses.users[id]) {
      const auto is_user = [&](const GradientProduct& product) { return product.matmul == user; };
      // Each chain computes the inner nodes for itself.
      const bool stays_inside =
          llvm::binary_search(gradient.inner, id) &&
          (llvm::binary_search(gradient.inner, user) || llvm::any_of(gradient.products, is_user));
      if (user <= late && !stays_inside) reached.insert(user);
    }
  };
  llvm::for_each(early, add_users);
  for (const NodeId id : reached) {
    const Node& node = graph[id];
    const bool is_pure = node.isView() || node.isWrite() || node.isProduct() ||
                         llvm::is_contained({NodeKind::Elementwise, NodeKind::Reduce, NodeKind::Cat,
                                             NodeKind::Pad, NodeKind::Gather},
                                            node.kind);
    if (id == late || !is_pure) return std::nullopt;
    add_users(id);
  }
  return reached;
}

/// Two products that sum along the same axis share a kernel, if their sums fit its registers.
std::vector<GradientChain> chainsOf(const Graph& graph, const Uses& uses,
                                    const AttentionGradient& gradient, SizeGuards& guards) {
  const auto is_narrow = [&](const GradientProduct& product) {
    return guards.isAtMost(headSizeOf(graph, product), max_summed_columns / 2);
  };
  std::vector<GradientChain> chains;
  const auto joins_a_chain = [&](const GradientProduct& product) {
    for (GradientChain& chain : chains) {
      const GradientProduct& other = chain.products[0];
      if (chain.products.size() > 1 || other.sums_queries != product.sums_queries ||
          !is_narrow(other) || !is_narrow(product))
        continue;
      auto users = movableUsers(graph, uses, gradient, other.matmul, product.matmul);
      if (!users) continue;
      chain.products.push_back(product);
      chain.early_users = std::move(*users);
      return true;
    }
    return false;
  };
  for (const GradientProduct& product : gradient.products) {
    if (!joins_a_chain(product)) chains.push_back({.gradient = &gradient, .products = {product}});
  }
  return chains;
}

/// Has one of the chains give the stored values. Returns false if none can.
bool assignStores(const Graph& graph, const Uses& uses,
                  llvm::MutableArrayRef<GradientChain> chains) {
  const AttentionGradient& gradient = *chains[0].gradient;
  if (gradient.stored.empty()) return true;
  for (GradientChain& chain : chains) {
    const NodeId last = chain.products.back().matmul;
    if (last < gradient.stored.back()) continue;
    const auto users = movableUsers(graph, uses, gradient, gradient.stored, last);
    if (!users) continue;
    chain.stores = true;
    chain.early_users.insert(users->begin(), users->end());
    return true;
  }
  return false;
}

Value transposed(const Value& matrices) {
  return transpose(matrices, -2, -1);
}

/// Adds one chain to a graph that has all that it is made from.
class ChainFuser {
 public:
  ChainFuser(GraphRebuilder& rebuilder, const GradientChain& chain, RewriteTarget target)
      : rebuilder_(rebuilder),
        graph_(rebuilder.graph()),
        chain_(chain),
        gradient_(*chain.gradient),
        stored_(chain.stores ? llvm::ArrayRef(gradient_.stored) : llvm::ArrayRef<NodeId>()),
        sums_queries_(chain.products[0].sums_queries),
        exact_(rebuilder, gradient_.scores, target, graph_[chain.products[0].matmul].dtype) {}

  void run() {
    std::optional<HiddenKeys> hidden;
    // A tile that is skipped would leave a gap in what is stored.
    if (gradient_.vanishes_with_weights && stored_.empty()) hidden = exact_.hiddenKeys();
    for (const NodeId id : neededNodes()) addInner(id);
    // The segmenter finds these in the chain because they come before its last contraction.
    for (const NodeId id : stored_) rebuilder_.replace(id, exact_.folded(exact_[id]));
    std::vector<Value> sums;
    for (const GradientProduct& product : chain_.products) sums.push_back(sumOf(product, hidden));
    for (const auto& [product, sum] : llvm::zip_equal(chain_.products, sums))
      rebuilder_.replace(product.matmul, product.side == 0 ? sum : transposed(sum));
    for (const NodeId user : chain_.early_users) rebuilder_.copy(user);
  }

 private:
  std::set<NodeId> neededNodes() const {
    std::set<NodeId> needed(stored_.begin(), stored_.end());
    for (const GradientProduct& product : chain_.products)
      needed.insert(graph_[product.matmul].operands[product.side]);
    for (const NodeId id : llvm::reverse(gradient_.inner)) {
      if (!needed.contains(id)) continue;
      for (const NodeId operand : graph_[id].operands) {
        if (llvm::binary_search(gradient_.inner, operand)) needed.insert(operand);
      }
    }
    return needed;
  }

  void addInner(NodeId id) {
    if (id == gradient_.exponential) return exact_.addExponential(id);
    if (graph_[id].kind != NodeKind::Matmul) return exact_.add(id);
    const Value left = rebuilder_.valueOf(graph_[id].operands[0]);
    const Value right = rebuilder_.valueOf(graph_[id].operands[1]);
    const DType dtype = multipliedType(graph_, productsOf(graph_, gradient_));
    // A chain's rows are those of its results, so for the keys it computes the transposed scores.
    // Only views turn them back, and the ops that follow stay as they are.
    exact_.setProduct(id, sums_queries_ ? transposed(exact_.contract(id, transposed(right),
                                                                     transposed(left), dtype))
                                        : exact_.contract(id, left, right, dtype));
  }

  /// The product with the weights as its left operand, which is its transpose if they are not.
  Value sumOf(const GradientProduct& product, const std::optional<HiddenKeys>& hidden) {
    const Node& matmul = graph_[product.matmul];
    const auto oriented = [&](const Value& operand) {
      return cast(product.side == 0 ? operand : transposed(operand), DType::F32);
    };
    const Value left = oriented(exact_.folded(exact_[matmul.operands[product.side]]));
    const Value right = oriented(rebuilder_.valueOf(matmul.operands[1 - product.side]));
    std::vector operands{left, right};
    if (hidden)
      operands.push_back(
          reshape(sums_queries_ ? transposed(hidden->mask) : hidden->mask, left.shape()));
    if (hidden && hidden->may_skip) operands.push_back(*hidden->may_skip);
    Shape shape = left.shape();
    shape.back() = right.shape().back();
    return rebuilder_.builder().add(
        {.kind = NodeKind::StreamContract, .shape = shape, .location = matmul.location}, operands);
  }

  GraphRebuilder& rebuilder_;
  const Graph& graph_;
  const GradientChain& chain_;
  const AttentionGradient& gradient_;
  llvm::ArrayRef<NodeId> stored_;
  bool sums_queries_;
  ExactScores exact_;
};

}  // namespace

Graph fuseAttentionGradients(const Graph& graph, RewriteContext& context) {
  const Uses uses(graph);
  const std::vector<AttentionGradient> gradients = findAttentionGradients(graph, uses);
  std::map<NodeId, GradientChain> by_last_product;
  for (const AttentionGradient& gradient : gradients) {
    const auto report = [&](std::string_view why) {
      context.slow_paths.push_back(
          fmt::format("the backward pass of the attention of {} runs unfused: {}",
                      describe(graph, gradient.scores.path[0]), why));
    };
    const AttentionProducts products = productsOf(graph, gradient);
    if (const std::optional<std::string> why = whyUnsupported(graph, products, context)) {
      report(*why);
      continue;
    }
    specializeHeadSizes(products, context);
    std::vector<GradientChain> chains = chainsOf(graph, uses, gradient, context.guards);
    if (!assignStores(graph, uses, chains)) {
      report("an op that cannot be moved reads its scores before its products are done");
      continue;
    }
    for (const GradientChain& chain : chains) by_last_product[chain.products.back().matmul] = chain;
  }
  if (by_last_product.empty()) return graph;
  GraphRebuilder rebuilder(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    rebuilder.copy(id);
    const auto found = by_last_product.find(id);
    if (found != by_last_product.end()) ChainFuser(rebuilder, found->second, context.target).run();
  }
  return rebuilder.finish();
}

}  // namespace fusewright
