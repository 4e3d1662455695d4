#include "simplify/fuse_attention.h"

#include <fmt/ranges.h>

#include <cmath>
#include <map>

#include "ir/graph_builder.h"
#include "llvm/ADT/SetVector.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

using Features = std::vector<std::string_view>;

// With wider heads the scores are small beside the products, which a library runs faster.
constexpr int64_t max_head_size = 576;

// Bounds the stack that following a mask to its conditions takes.
constexpr int max_mask_depth = 32;

// A smaller one may be there to keep a sum from overflowing.
constexpr double min_moved_factor = 1.0 / 1024;

struct Implementation {
  const char* name;
  Features supported;
};

constexpr const char* several_dtypes = "operands of several dtypes";
constexpr const char* named_heads = "a named head size that may pass 576";

const std::vector<Implementation>& implementations() {
  static const std::vector<Implementation> all{
      {"tensor cores", {"a GPU", "f16", "bf16"}},
      {"cpu", {"a CPU", "f16", "bf16", "f32", several_dtypes, named_heads}}};
  return all;
}

/// The narrowest that are known to hold the queries, the keys, and the weights with the values.
std::array<DType, 3> operandTypesOf(const Graph& graph, const WrittenAttention& attention) {
  const auto narrowest = [&](NodeId id) {
    const Node& node = graph[viewedNode(graph, id)];
    if (!node.is(Op::Cast) || node.dtype != DType::F32) return node.dtype;
    const DType from = graph[node.operands[0]].dtype;
    return from == DType::F16 || from == DType::BF16 ? from : node.dtype;
  };
  const Node& scores = graph[attention.path[0]];
  return {narrowest(scores.operands[0]), narrowest(scores.operands[1]),
          graph[attention.output].dtype};
}

Features featuresOf(const Graph& graph, const WrittenAttention& attention, Libraries libraries) {
  Features required{libraries == Libraries::None
                        ? "generated products, for batch invariance or an empty sum"
                    : libraries == Libraries::Cpu ? "a CPU"
                                                  : "a GPU"};
  const auto require = [&](std::string_view feature, bool condition = true) {
    if (condition && !llvm::is_contained(required, feature)) required.push_back(feature);
  };
  const auto types = operandTypesOf(graph, attention);
  for (const DType dtype : types) require(dtypeName(dtype));
  require(several_dtypes, !llvm::all_equal(types));
  const DType logits = graph[attention.max].dtype;
  require(dtypeName(logits), logits != DType::F32);
  for (const NodeId id : {graph[attention.path[0]].operands[0], attention.output}) {
    const std::optional<int64_t> size = graph[id].shape.back().constant();
    require(named_heads,
            !size && (libraries == Libraries::Cpu || libraries == Libraries::GpuForAnyHeads));
    require("heads of more than 576", size > max_head_size);
  }
  return required;
}

/// Adds one attention to a builder that has all that it is made from.
class Fuser {
 public:
  Fuser(const Graph& graph, const WrittenAttention& attention, GraphBuilder& builder,
        std::vector<NodeId>& new_ids)
      : graph_(graph),
        attention_(attention),
        builder_(builder),
        new_ids_(new_ids),
        keeps_roundings_(
            llvm::any_of(attention.path, [&](NodeId id) { return graph[id].jumps(); })),
        widened_(keeps_roundings_ ? DType::F32 : graph[attention.path[0]].dtype) {}

  void run() {
    for (const NodeId id : attention_.path) {
      const Node& node = graph_[id];
      hidden_.emplace(id, hiddenIn(node, 0));
      exact_.emplace(id, exactOf(node));
    }
    const Node& output = graph_[attention_.output];
    const Shape shape = graph_[output.operands[0]].shape;
    std::vector operands{reshape(exact_.at(attention_.path.back()), shape),
                         cast(old(output.operands[1]), DType::F32)};
    if (const OptionalValue& hidden = hidden_.at(attention_.path.back()))
      operands.push_back(reshape(*hidden, shape));
    const auto part = [&](int number, const Shape& own) {
      return builder_.add({.kind = NodeKind::Attention, .shape = own, .part = number}, operands);
    };
    const Shape rows(shape.begin(), shape.end() - 1);
    const Value max = part(0, rows);
    const Value sum = part(1, rows);
    Value mixed = part(attention_output, output.shape);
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
    node.kind = NodeKind::Scores;
    node.dtype = DType::F32;
    node.value = static_cast<int64_t>(llvm::all_equal(types) ? types[0] : DType::F32);
    const Value scores = builder_.add(std::move(node), operands);
    return cast(scale == 1 ? scores : scores * scale, wanted);
  }

  /// A product's or a quotient's other operand, and its constant factor or divisor, or else 0.
  std::pair<NodeId, double> splitScaling(const Node& node) const {
    const int side = node.is(Op::Mul) && !uniformValue(graph_, node.operands[1]) ? 0 : 1;
    return {node.operands[1 - side], uniformValue(graph_, node.operands[side]).value_or(0)};
  }

  /// Moves a constant factor of 16-bit queries or keys into `scale`, so that loading them is a
  /// copy.
  Value unscaled(NodeId id, double& scale) const {
    const Node& node = graph_[id];
    if (keeps_roundings_ || bitsOf(node.dtype) != 16) return old(id);
    // One load serves a latent cache only while its keys and values are the same.
    if (id == viewedNode(graph_, graph_[attention_.output].operands[1])) return old(id);
    if (node.isView()) return builder_.add(node, {unscaled(node.operands[0], scale)});
    if (!node.is(Op::Cast) || !graph_[node.operands[0]].is(Op::Mul)) return old(id);
    const auto [scaled, factor] = splitScaling(graph_[node.operands[0]]);
    const Node& widened = graph_[scaled];
    if (!widened.is(Op::Cast) || graph_[widened.operands[0]].dtype != node.dtype ||
        widened.shape != node.shape || !(factor >= min_moved_factor && factor <= 1))
      return old(id);
    scale *= factor;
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
    if (keeps_roundings_ || !node.is(Op::Div) || node.dtype != DType::F32) return std::nullopt;
    const double reciprocal = 1 / uniformValue(graph_, node.operands[1]).value_or(NAN);
    return std::isnormal(static_cast<float>(reciprocal)) ? std::optional(reciprocal) : std::nullopt;
  }

  /// Where an operand is -inf whatever the score; nothing if that is known of no element.
  OptionalValue hiddenAt(NodeId id, const Shape& shape, int depth) {
    if (!hidden_.contains(id)) hidden_.emplace(id, hiddenOffPath(id, depth));
    const OptionalValue& hidden = hidden_.at(id);
    return hidden ? OptionalValue(broadcast(*hidden, shape)) : hidden;
  }

  /// A mask that is made of conditions stays one, and a bias that is made by finite arithmetic is
  /// none.
  OptionalValue hiddenOffPath(NodeId id, int depth) {
    const Node& node = graph_[id];
    const std::optional<double> uniform = uniformValue(graph_, id);
    if (categoryOf(node.dtype) != Category::Float || uniform.value_or(-HUGE_VAL) != -HUGE_VAL)
      return std::nullopt;
    const bool is_made = node.kind == NodeKind::Elementwise || node.isView();
    if (uniform || !is_made || depth == max_mask_depth) return old(id) == -HUGE_VAL;
    if (OptionalValue hidden = hiddenIn(node, depth + 1)) return hidden;
    return hasInfinities(id) ? OptionalValue(old(id) == -HUGE_VAL) : std::nullopt;
  }

  /// Whether a value is made from an infinite constant or a logarithm, as a mask may be.
  bool hasInfinities(NodeId start) const {
    llvm::SmallSetVector<NodeId, 16> sources;
    sources.insert(start);
    for (size_t next = 0; next < sources.size(); ++next) {
      const Node& node = graph_[sources[next]];
      const bool is_elementwise = node.kind == NodeKind::Elementwise;
      if (std::isinf(uniformValue(graph_, sources[next]).value_or(0)) ||
          (is_elementwise &&
           llvm::is_contained({Op::Log, Op::Log2, Op::Log10, Op::Log1p}, node.op)))
        return true;
      if ((is_elementwise || node.isView()) && categoryOf(node.dtype) == Category::Float &&
          sources.size() < max_mask_depth)
        sources.set_union(node.operands);
    }
    return false;
  }

  OptionalValue hiddenIn(const Node& node, int depth) {
    if (node.kind == NodeKind::Matmul || categoryOf(node.dtype) != Category::Float)
      return std::nullopt;
    if (node.isView()) {
      const OptionalValue inner = hiddenAt(node.operands[0], graph_[node.operands[0]].shape, depth);
      if (!inner) return std::nullopt;
      Node view = node;
      view.dtype = DType::Bool;
      view.name.clear();
      return builder_.add(std::move(view), {*inner});
    }
    const auto operand = [&](int number) {
      return hiddenAt(node.operands[number], node.shape, depth);
    };
    if (node.op == Op::Clone || (node.op == Op::Cast && bitsOf(node.dtype) >= 16))
      return operand(0);
    if (node.op == Op::Mul || node.op == Op::Div) {
      const auto [scaled, factor] = splitScaling(node);
      return factor > 0 && std::isfinite(factor) ? hiddenAt(scaled, node.shape, depth)
                                                 : std::nullopt;
    }
    const bool picks = node.op == Op::Where && !exact_.contains(node.operands[0]);
    if (node.op != Op::Add && !picks) return std::nullopt;
    const OptionalValue a = operand(picks ? 1 : 0);
    const OptionalValue b = operand(picks ? 2 : 1);
    if (!a && !b) return std::nullopt;
    return picks ? where(old(node.operands[0]), a.value_or(false), b.value_or(false))
                 : a.value_or(false) | b.value_or(false);
  }

  const Graph& graph_;
  const WrittenAttention& attention_;
  GraphBuilder& builder_;
  std::vector<NodeId>& new_ids_;
  /// A comparison could turn the least rounding into another mask.
  bool keeps_roundings_;
  /// The scores are in f32 wherever they were rounded to this.
  DType widened_;
  /// For the nodes of the path.
  std::map<NodeId, Value> exact_;
  /// For those and their operands.
  std::map<NodeId, OptionalValue> hidden_;
};

}  // namespace

std::optional<std::string> whyNotFused(const Graph& graph, const WrittenAttention& attention,
                                       Libraries libraries) {
  const Features required = featuresOf(graph, attention, libraries);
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

std::vector<Extent> fusedHeadSizes(const Graph& graph) {
  std::vector<Extent> sizes;
  for (const Node& node : graph.nodes) {
    if (node.kind == NodeKind::Scores) sizes.push_back(graph[node.operands[0]].shape.back());
    if (node.kind == NodeKind::Attention) sizes.push_back(graph[node.operands[1]].shape.back());
  }
  return sizes;
}

bool hasTooWideHeads(const Graph& graph, const Sizes& sizes) {
  return llvm::any_of(fusedHeadSizes(graph),
                      [&](const Extent& own) { return own.evaluate(sizes) > max_head_size; });
}

Graph fuseAttention(const Graph& graph, Libraries libraries) {
  std::map<NodeId, WrittenAttention> by_output;
  for (const WrittenAttention& own : findAttention(graph)) {
    if (!whyNotFused(graph, own, libraries)) by_output[own.output] = own;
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
    Fuser(graph, found->second, *builder, new_ids).run();
    for (const NodeId user : found->second.early_users) copy(user);
  }
  return builder->finish(new_ids);
}

}  // namespace fusewright
