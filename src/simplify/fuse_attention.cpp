#include "simplify/fuse_attention.h"

#include <fmt/ranges.h>

#include <cmath>
#include <map>

#include "ops/graph_builder.h"
#include "simplify/adapt_products.h"
#include "simplify/find_attention.h"
#include "simplify/hidden_keys.h"
#include "simplify/score_roundings.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

using Features = std::vector<std::string_view>;

// With wider heads the scores are small beside the products, which a library runs faster.
constexpr int64_t max_head_size = 576;

// A smaller one may be there to keep a sum from overflowing.
constexpr double min_moved_factor = 1.0 / 1024;

struct Implementation {
  const char* name;
  Features supported;
};

constexpr const char* several_dtypes = "operands of several dtypes";

const std::vector<Implementation>& implementations() {
  static const std::vector<Implementation> all{
      {"tensor cores", {"a GPU", "f16", "bf16"}},
      {"cpu", {"a CPU", "f16", "bf16", "f32", several_dtypes}}};
  return all;
}

/// The narrowest that are known to hold the queries, the keys, and the weights with the values.
std::array<DType, 3> operandTypesOf(const Graph& graph, const WrittenAttention& attention) {
  const auto narrowest = [&](NodeId id) {
    // Whether PyTorch copies an operand depends on its strides, and so on the size of the batch.
    id = viewedNode(graph, id);
    while (graph[id].isClone()) id = viewedNode(graph, graph[id].operands[0]);
    const Node& node = graph[id];
    if (!node.is(Op::Cast) || node.dtype != DType::F32) return node.dtype;
    const DType from = graph[node.operands[0]].dtype;
    return from == DType::F16 || from == DType::BF16 ? from : node.dtype;
  };
  const Node& scores = graph[attention.path[0]];
  return {narrowest(scores.operands[0]), narrowest(scores.operands[1]),
          graph[attention.output].dtype};
}

/// The head size of the queries and keys, and that of the values.
std::array<Extent, 2> headSizesOf(const Graph& graph, const WrittenAttention& attention) {
  const NodeId queries = graph[attention.path[0]].operands[0];
  return {graph[queries].shape.back(), graph[attention.output].shape.back()};
}

Features featuresOf(const Graph& graph, const WrittenAttention& attention,
                    RewriteContext& context) {
  Features required{context.target.is_cpu ? "a CPU" : "a GPU"};
  const auto require = [&](std::string_view feature, bool condition = true) {
    if (condition && !llvm::is_contained(required, feature)) required.push_back(feature);
  };
  const auto types = operandTypesOf(graph, attention);
  for (const DType dtype : types) require(dtypeName(dtype));
  require(several_dtypes, !llvm::all_equal(types));
  const DType logits = graph[attention.max].dtype;
  require(dtypeName(logits), logits != DType::F32);
  for (const NodeId product : {attention.path[0], attention.output})
    require("an empty operand", isDegenerateProduct(graph, graph[product], context.guards));
  for (const Extent& head_size : headSizesOf(graph, attention)) {
    if (context.guards.canSpecialize(head_size))
      require("heads of more than 576", !context.guards.isAtMost(head_size, max_head_size));
    else
      require("a range of head sizes");
  }
  return required;
}

/// Adds one attention to a builder that has all that it is made from.
class Fuser {
 public:
  Fuser(const Graph& graph, const WrittenAttention& attention, GraphBuilder& builder,
        std::vector<NodeId>& new_ids, RewriteTarget target)
      : graph_(graph),
        attention_(attention),
        builder_(builder),
        new_ids_(new_ids),
        compares_scores_(comparesScores(graph, attention)),
        is_batch_invariant_(target.batch_invariant),
        keeps_roundings_(is_batch_invariant_ || roundingsMatter(graph, attention)),
        widened_(keeps_roundings_ ? DType::F32 : graph[attention.path[0]].dtype) {}

  void run() {
    const std::optional<HiddenKeys> hidden =
        findHiddenKeys(graph_, attention_, widened_, builder_, new_ids_);
    for (const NodeId id : attention_.path) exact_.emplace(id, exactOf(graph_[id]));
    const Node& output = graph_[attention_.output];
    const Shape shape = graph_[output.operands[0]].shape;
    std::vector operands{reshape(exact_.at(attention_.path.back()), shape),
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
    replace(attention_.max, max);
    replace(attention_.sum, sum);
    replace(attention_.output, mixed);
  }

 private:
  Value old(NodeId id) const { return builder_.valueOf(new_ids_[id]); }

  void replace(NodeId id, const Value& value) {
    const Node& node = graph_[id];
    new_ids_[id] = builder_.idOf(reshape(cast(value, node.dtype), node.shape));
    builder_.setName(new_ids_[id], node.name);
  }

  Value scoresOf(Node node) const {
    const auto types = operandTypesOf(graph_, attention_);
    const DType wanted = node.dtype == widened_ ? DType::F32 : node.dtype;
    double scale = 1;
    const std::vector operands{cast(unscaled(node.operands[0], scale), DType::F32),
                               cast(unscaled(node.operands[1], scale), DType::F32)};
    node.kind = NodeKind::Contract;
    node.dtype = DType::F32;
    node.matmul = {};
    node.multiplied_in = llvm::all_equal(types) ? types[0] : DType::F32;
    const Value scores = builder_.add(std::move(node), operands);
    return cast(scale == 1 ? scores : scores * scale, wanted);
  }

  /// A power of two changes no rounding, whether it scales the queries or the scores.
  bool mayMove(double factor) const {
    const bool is_power_of_two = factor == std::exp2(std::round(std::log2(factor)));
    return factor >= min_moved_factor && factor <= 1 && (is_power_of_two || !keeps_roundings_);
  }

  /// Moves a constant factor of 16-bit queries or keys into `scale`, so that loading them is a
  /// copy.
  Value unscaled(NodeId id, double& scale) const {
    const Node& node = graph_[id];
    if (compares_scores_ || is_batch_invariant_ || bitsOf(node.dtype) != 16) return old(id);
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

  Value exactOf(Node node) const {
    if (node.kind == NodeKind::Matmul) return scoresOf(std::move(node));
    std::vector<Value> operands;
    for (const NodeId id : node.operands) {
      const Value operand = exact_.contains(id) ? exact_.at(id) : old(id);
      operands.push_back(operand.dtype() == widened_ ? cast(operand, DType::F32) : operand);
    }
    if (node.dtype == widened_) node.dtype = DType::F32;
    if (node.is(Op::Cast)) return cast(operands[0], node.dtype);
    if (const std::optional<double> factor = reciprocalFor(node))
      return broadcast(operands[0] * *factor, node.shape);
    return builder_.add(std::move(node), operands);
  }

  /// Of a constant divisor. A division would take longer than the rest of a score's softmax.
  std::optional<double> reciprocalFor(const Node& node) const {
    if (compares_scores_ || !node.is(Op::Div) || node.dtype != DType::F32) return std::nullopt;
    const double reciprocal = 1 / uniformValue(graph_, node.operands[1]).value_or(NAN);
    return std::isnormal(static_cast<float>(reciprocal)) ? std::optional(reciprocal) : std::nullopt;
  }

  const Graph& graph_;
  const WrittenAttention& attention_;
  GraphBuilder& builder_;
  std::vector<NodeId>& new_ids_;
  bool compares_scores_;
  /// Then no rounding is moved or left out, since the graph that a front end makes for another
  /// batch size may not allow the same.
  bool is_batch_invariant_;
  bool keeps_roundings_;
  /// The scores are in f32 wherever they were rounded to this.
  DType widened_;
  /// For the nodes of the path.
  std::map<NodeId, Value> exact_;
};

}  // namespace

std::optional<std::string> whyNotFused(const Graph& graph, const WrittenAttention& attention,
                                       RewriteContext& context) {
  const Features required = featuresOf(graph, attention, context);
  std::string text = fmt::format("it requires {}", fmt::join(required, ", "));
  for (const auto& [name, supported] : implementations()) {
    Features missing = required;
    llvm::erase_if(missing,
                   [&](std::string_view own) { return llvm::is_contained(supported, own); });
    if (missing.empty()) return std::nullopt;
    text += fmt::format("; the implementation '{}' supports {}, and lacks {}", name,
                        fmt::join(supported, ", "), fmt::join(missing, ", "));
  }
  return text;
}

Graph fuseAttention(const Graph& graph, RewriteContext& context) {
  std::map<NodeId, WrittenAttention> by_output;
  for (const WrittenAttention& attention : findAttention(graph)) {
    if (whyNotFused(graph, attention, context)) continue;
    // A kernel's tiles are as wide as its heads.
    for (const Extent& head_size : headSizesOf(graph, attention))
      context.guards.specialize(head_size);
    by_output[attention.output] = attention;
  }
  if (by_output.empty()) return graph;
  // The written-out nodes are added too, and die once their users have the new ones.
  const auto builder = std::make_shared<GraphBuilder>(graph);
  std::vector<NodeId> new_ids(graph.size());
  const auto copy = [&](NodeId id) {
    std::vector<Value> operands;
    for (const NodeId operand : graph[id].operands)
      operands.push_back(builder->valueOf(new_ids[operand]));
    builder->setLocation(graph[id].location);
    new_ids[id] = builder->idOf(builder->add(graph[id], operands));
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    copy(id);
    const auto found = by_output.find(id);
    if (found == by_output.end()) continue;
    Fuser(graph, found->second, *builder, new_ids, context.target).run();
    for (const NodeId user : found->second.early_users) copy(user);
  }
  return builder->finish(new_ids);
}

}  // namespace fusewright
