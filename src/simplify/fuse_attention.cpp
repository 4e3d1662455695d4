#include "simplify/fuse_attention.h"

#include <cmath>
#include <map>

#include "simplify/attention_support.h"
#include "simplify/exact_scores.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

// With wider heads the scores are small beside the products, which a library runs faster.
constexpr int64_t max_head_size = 576;

// A smaller one may be there to keep a sum from overflowing.
constexpr double min_moved_factor = 1.0 / 1024;

AttentionProducts productsOf(const Graph& graph, const WrittenAttention& attention) {
  const NodeId queries = graph[attention.path[0]].operands[0];
  return {.first = {attention.path[0]},
          .last = {attention.output},
          .head_sizes = {graph[queries].shape.back(), graph[attention.output].shape.back()},
          .max_head_size = max_head_size,
          .logits = graph[attention.max].dtype};
}

/// Adds one attention to a graph that has all that it is made from.
class Fuser {
 public:
  Fuser(GraphRebuilder& rebuilder, const WrittenAttention& attention, RewriteTarget target)
      : rebuilder_(rebuilder),
        graph_(rebuilder.graph()),
        builder_(rebuilder.builder()),
        attention_(attention),
        exact_(rebuilder, attention, target),
        may_move_factors_(!exact_.comparesScores() && !target.batch_invariant) {}

  void run() {
    const std::optional<HiddenKeys> hidden = exact_.hiddenKeys();
    exact_.setProduct(attention_.path[0], scoresOf(attention_.path[0]));
    for (const NodeId id : llvm::drop_begin(attention_.path)) exact_.add(id);
    const Node& output = graph_[attention_.output];
    const Shape shape = graph_[output.operands[0]].shape;
    std::vector operands{reshape(exact_.folded(exact_[attention_.path.back()]), shape),
                         cast(old(output.operands[1]), DType::F32)};
    if (hidden) operands.push_back(reshape(hidden->mask, shape));
    if (hidden && hidden->may_skip) operands.push_back(*hidden->may_skip);
    const auto part = [&](int number, const Shape& own) {
      return builder_.add({.kind = NodeKind::SoftmaxContract, .shape = own, .part = number},
                          operands);
    };
    const Shape rows(shape.begin(), shape.end() - 1);
    const Value max = part(0, rows);
    const Value sum = part(1, rows);
    Value mixed = part(contraction_result, output.shape);
    if (attention_.zeroes_nans) mixed = where(unsqueeze(isFinite(max), -1), mixed, 0);
    rebuilder_.replace(attention_.max, max);
    rebuilder_.replace(attention_.sum, sum);
    rebuilder_.replace(attention_.output, mixed);
    for (const NodeId user : attention_.early_users) rebuilder_.copy(user);
  }

 private:
  Value old(NodeId id) const { return rebuilder_.valueOf(id); }

  Value scoresOf(NodeId matmul) const {
    double scale = 1;
    const Value queries = unscaled(graph_[matmul].operands[0], scale);
    const Value keys = unscaled(graph_[matmul].operands[1], scale);
    const DType dtype = multipliedType(graph_, productsOf(graph_, attention_));
    const Value scores = exact_.contract(matmul, queries, keys, dtype);
    return scale == 1 ? scores : scores * scale;
  }

  /// A power of two changes no rounding, whether it scales the queries or the scores.
  bool mayMove(double factor) const {
    const bool is_power_of_two = factor == std::exp2(std::round(std::log2(factor)));
    return factor >= min_moved_factor && factor <= 1 &&
           (is_power_of_two || !exact_.keepsRoundings());
  }

  /// Moves a constant factor of 16-bit queries or keys into `scale`, so that loading them is a
  /// copy.
  Value unscaled(NodeId id, double& scale) const {
    const Node& node = graph_[id];
    if (!may_move_factors_ || bitsOf(node.dtype) != 16) return old(id);
    // One load serves a latent cache only while its keys and values are the same.
    if (id == viewedNode(graph_, graph_[attention_.output].operands[1])) return old(id);
    if (node.isView()) return builder_.add(node, {unscaled(node.operands[0], scale)});
    if (!node.is(Op::Cast) || !graph_[node.operands[0]].is(Op::Mul)) return old(id);
    const std::optional<Scaling> scaling = scalingOf(graph_, graph_[node.operands[0]]);
    if (!scaling || !mayMove(scaling->constant)) return old(id);
    const Node& widened = graph_[scaling->operand];
    if (!widened.is(Op::Cast) || graph_[widened.operands[0]].dtype != node.dtype ||
        widened.shape != node.shape)
      return old(id);
    scale *= scaling->constant;
    return old(widened.operands[0]);
  }

  GraphRebuilder& rebuilder_;
  const Graph& graph_;
  GraphBuilder& builder_;
  const WrittenAttention& attention_;
  ExactScores exact_;
  bool may_move_factors_;
};

}  // namespace

std::optional<std::string> whyNotFused(const Graph& graph, const WrittenAttention& attention,
                                       RewriteContext& context) {
  return whyUnsupported(graph, productsOf(graph, attention), context);
}

Graph fuseAttention(const Graph& graph, RewriteContext& context) {
  std::map<NodeId, WrittenAttention> by_output;
  for (const WrittenAttention& attention : findAttention(graph)) {
    if (whyNotFused(graph, attention, context)) continue;
    specializeHeadSizes(productsOf(graph, attention), context);
    by_output[attention.output] = attention;
  }
  if (by_output.empty()) return graph;
  GraphRebuilder rebuilder(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    rebuilder.copy(id);
    const auto found = by_output.find(id);
    if (found != by_output.end()) Fuser(rebuilder, found->second, context.target).run();
  }
  return rebuilder.finish();
}

}  // namespace fusewright
