#include "simplify/hidden_keys.h"

#include <cmath>
#include <map>
#include <numeric>

#include "llvm/ADT/SetVector.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

// Bounds the stack that following a mask or a bias to its sources takes.
constexpr int max_depth = 32;

// With no more queries than this, the kernel's time goes into reading keys and values. A pass over
// all the keys, to bound the scores, would then cost as much as skipping is likely to save.
constexpr int64_t max_decoded_queries = 16;

/// The graph that is read, and the builder that has a copy of it.
struct Rewrite {
  const Graph& graph;
  const WrittenAttention& attention;
  DType widened;
  GraphBuilder& builder;
  llvm::ArrayRef<NodeId> new_ids;

  Value valueOf(NodeId id) const { return builder.valueOf(new_ids[id]); }
  bool dependsOnScores(NodeId id) const { return llvm::is_contained(attention.path, id); }
};

/// The operand that a Mul or a Div scales by a positive, finite constant, if it does.
std::optional<Scaling> positiveScaling(const Graph& graph, const Node& node) {
  const std::optional<Scaling> scaling = scalingOf(graph, node);
  return scaling && scaling->constant > 0 && std::isfinite(scaling->constant) ? scaling
                                                                              : std::nullopt;
}

/// Interval arithmetic at run time. A bound is an f32 of rank 0 that is not negative, and that is
/// infinite or NaN if an element may be. It is made from reductions over the sources of a value, so
/// that nothing with an element for each score has to be computed.
class Bounds {
 public:
  explicit Bounds(const Rewrite& rewrite) : rewrite_(rewrite), graph_(rewrite.graph) {}

  /// A bool of rank 0 that holds only if no element is +inf or NaN. Gives nothing for a function of
  /// the scores that cannot be bounded.
  OptionalValue isBelowInfinity(NodeId id) {
    const OptionalValue bound = boundOf(id, Of::Value, 0);
    return bound ? OptionalValue(*bound < HUGE_VAL) : std::nullopt;
  }

 private:
  /// What is bounded from above. Only a bound of the value lets an element be -inf.
  enum class Of : uint8_t { Value, Magnitude };

  OptionalValue boundOf(NodeId id, Of of, int depth) {
    if (const auto known = bounds_.find({id, of}); known != bounds_.end()) return known->second;
    OptionalValue bound = depth < max_depth ? derive(id, of, depth + 1) : std::nullopt;
    if (!bound && !rewrite_.dependsOnScores(id)) bound = measure(id, of);
    return bounds_[{id, of}] = bound;
  }

  Value constant(double number) const {
    return rewrite_.builder.addConstant(castScalar(number, DType::F32), DType::F32, false);
  }

  /// Finds the bound by a reduction over the elements. It reads each just once, however they are
  /// viewed.
  Value measure(NodeId id, Of of) const {
    const auto only_moves = [](const Node& node) {
      return node.kind == NodeKind::Broadcast || node.kind == NodeKind::Permute ||
             node.kind == NodeKind::Reshape || node.isClone() ||
             (node.is(Op::Cast) && node.dtype == DType::F32);
    };
    while (only_moves(graph_[id])) id = graph_[id].operands[0];
    const Value x = cast(rewrite_.valueOf(id), DType::F32);
    const Value sizes = of == Of::Value ? x : abs(x);
    Axes all(x.rank());
    std::iota(all.begin(), all.end(), 0);
    return maximum(all.empty() ? sizes : reduce(sizes, Combiner::Max, 0, all), 0);
  }

  OptionalValue boundOfScores(const Node& product) const {
    const std::optional<int64_t> queries = product.shape.end()[-2].constant();
    if (queries && *queries <= max_decoded_queries) return std::nullopt;
    // The factor of 2 allows for the roundings of the sum.
    const Value terms = rewrite_.builder.adopt(graph_[product.operands[0]].shape.back()) * 2;
    const Value query = measure(product.operands[0], Of::Magnitude);
    const Value key = measure(product.operands[1], Of::Magnitude);
    return rounded(query * key * terms, product.dtype, true);
  }

  /// Rounding keeps the order of numbers, so a bound overflows wherever an element does.
  Value rounded(const Value& bound, DType dtype, bool is_score) const {
    if (!isNarrowFloat(dtype) || (is_score && dtype == rewrite_.widened)) return bound;
    return cast(cast(bound, dtype), DType::F32);
  }

  /// Derives a bound from those of the operands. Gives nothing for an op that has no rule.
  OptionalValue derive(NodeId id, Of of, int depth) {
    const Node& node = graph_[id];
    if (id == rewrite_.attention.path[0]) return boundOfScores(node);
    if (const std::optional<double> number = uniformValue(graph_, id))
      return constant(of == Of::Value ? std::max(*number, 0.0) : std::abs(*number));
    if (categoryOf(node.dtype) != Category::Float) {
      if (bitsOf(node.dtype) < 32) return constant(std::ldexp(1.0, bitsOf(node.dtype)));
      // An integer that wraps may change its sign, but only loses magnitude.
      of = Of::Magnitude;
    }
    const auto operand = [&](int number, Of wanted) {
      return boundOf(node.operands[number], wanted, depth);
    };
    const auto combine = [](auto function, const OptionalValue& a, const OptionalValue& b) {
      return a && b ? OptionalValue(function(*a, *b)) : std::nullopt;
    };
    if (node.isView() || node.isClone()) return operand(0, of);
    if (node.kind != NodeKind::Elementwise) return std::nullopt;
    if (const std::optional<Scaling> scaling = positiveScaling(graph_, node)) {
      return combine(node.is(Op::Mul) ? mul : div, boundOf(scaling->operand, of, depth),
                     constant(scaling->constant));
    }
    switch (node.op) {
      case Op::Cast: {
        const OptionalValue bound = bitsOf(node.dtype) >= 16 ? operand(0, of) : std::nullopt;
        if (!bound) return std::nullopt;
        return rounded(*bound, node.dtype, rewrite_.dependsOnScores(id));
      }
      case Op::Abs:
      case Op::Neg:
      case Op::Tanh:
      case Op::FastTanh: return operand(0, Of::Magnitude);
      case Op::Add: return combine(add, operand(0, of), operand(1, of));
      case Op::Sub: return combine(add, operand(0, of), operand(1, Of::Magnitude));
      case Op::Mul: return combine(mul, operand(0, Of::Magnitude), operand(1, Of::Magnitude));
      case Op::Where: return combine(maximum, operand(1, of), operand(2, of));
      case Op::Maximum:
      case Op::Minimum: return combine(maximum, operand(0, of), operand(1, of));
      default: return std::nullopt;
    }
  }

  const Rewrite& rewrite_;
  const Graph& graph_;
  std::map<std::pair<NodeId, Of>, OptionalValue> bounds_;
};

OptionalValue both(const OptionalValue& a, const OptionalValue& b) {
  if (a && b) return *a & *b;
  return a ? a : b;
}

/// Follows -inf from the masks to the logits.
class MaskFinder {
 public:
  using Hidden = std::optional<HiddenKeys>;

  explicit MaskFinder(const Rewrite& rewrite)
      : rewrite_(rewrite), graph_(rewrite.graph), bounds_(rewrite) {}

  Hidden run() {
    for (const NodeId id : rewrite_.attention.path) hidden_.emplace(id, hiddenIn(graph_[id], 0));
    return hidden_.at(rewrite_.attention.path.back());
  }

 private:
  /// Where an operand is -inf, broadcast to `shape`.
  Hidden hiddenAt(NodeId id, const Shape& shape, int depth) {
    if (!hidden_.contains(id)) hidden_.emplace(id, hiddenOffPath(id, depth));
    Hidden hidden = hidden_.at(id);
    if (hidden) hidden->mask = broadcast(hidden->mask, shape);
    return hidden;
  }

  /// For a value that does not depend on the scores. If it is made from conditions, the mask is
  /// made from the same, so that a kernel can judge it for a span of keys. If it is made by finite
  /// arithmetic, it hides nothing. Any other is compared with -inf.
  Hidden hiddenOffPath(NodeId id, int depth) {
    const Node& node = graph_[id];
    const std::optional<double> uniform = uniformValue(graph_, id);
    if (categoryOf(node.dtype) != Category::Float || uniform.value_or(-HUGE_VAL) != -HUGE_VAL)
      return std::nullopt;
    const bool is_made = node.kind == NodeKind::Elementwise || node.isView();
    if (!uniform && is_made && depth < max_depth) {
      if (Hidden hidden = hiddenIn(node, depth + 1)) return hidden;
      if (!hasInfinities(id)) return std::nullopt;
    }
    return HiddenKeys{rewrite_.valueOf(id) == -HUGE_VAL};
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
          sources.size() < max_depth)
        sources.set_union(node.operands);
    }
    return false;
  }

  Hidden hiddenIn(const Node& node, int depth) {
    if (node.kind == NodeKind::Matmul || categoryOf(node.dtype) != Category::Float)
      return std::nullopt;
    if (node.isView()) return hiddenInView(node, depth);
    if (node.isClone() || (node.is(Op::Cast) && bitsOf(node.dtype) >= 16))
      return hiddenAt(node.operands[0], node.shape, depth);
    if (const std::optional<Scaling> scaling = positiveScaling(graph_, node))
      return hiddenAt(scaling->operand, node.shape, depth);
    if (node.is(Op::Add)) return hiddenInSum(node, depth);
    if (node.is(Op::Where) && !rewrite_.dependsOnScores(node.operands[0]))
      return hiddenInChoice(node, depth);
    return std::nullopt;
  }

  Hidden hiddenInView(Node view, int depth) {
    Hidden hidden = hiddenAt(view.operands[0], graph_[view.operands[0]].shape, depth);
    if (!hidden) return std::nullopt;
    view.dtype = DType::Bool;
    view.name.clear();
    hidden->mask = rewrite_.builder.add(std::move(view), {hidden->mask});
    return hidden;
  }

  Hidden hiddenInChoice(const Node& choice, int depth) {
    const Hidden first = hiddenAt(choice.operands[1], choice.shape, depth);
    const Hidden second = hiddenAt(choice.operands[2], choice.shape, depth);
    if (!first && !second) return std::nullopt;
    const HiddenKeys a = first.value_or(HiddenKeys{false});
    const HiddenKeys b = second.value_or(HiddenKeys{false});
    return HiddenKeys{where(rewrite_.valueOf(choice.operands[0]), a.mask, b.mask),
                      both(a.may_skip, b.may_skip)};
  }

  Hidden hiddenInSum(const Node& sum, int depth) {
    const auto hidden_by = [&](NodeId term, NodeId other) -> Hidden {
      const Hidden hidden = hiddenAt(term, sum.shape, depth);
      const OptionalValue is_safe = hidden ? bounds_.isBelowInfinity(other) : std::nullopt;
      if (!is_safe) return std::nullopt;
      return HiddenKeys{hidden->mask, both(hidden->may_skip, is_safe)};
    };
    const Hidden a = hidden_by(sum.operands[0], sum.operands[1]);
    const Hidden b = hidden_by(sum.operands[1], sum.operands[0]);
    if (a && b) return HiddenKeys{a->mask | b->mask, both(a->may_skip, b->may_skip)};
    return a ? a : b;
  }

  const Rewrite& rewrite_;
  const Graph& graph_;
  Bounds bounds_;
  /// For the nodes of the path and their operands.
  std::map<NodeId, Hidden> hidden_;
};

}  // namespace

std::optional<HiddenKeys> findHiddenKeys(const Graph& graph, const WrittenAttention& attention,
                                         DType widened, GraphBuilder& builder,
                                         llvm::ArrayRef<NodeId> new_ids) {
  const Rewrite rewrite{graph, attention, widened, builder, new_ids};
  return MaskFinder(rewrite).run();
}

}  // namespace fusewright
