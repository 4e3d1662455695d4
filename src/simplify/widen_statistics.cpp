#include "simplify/widen_statistics.h"

#include <set>

#include "llvm/ADT/STLExtras.h"
#include "ops/graph_builder.h"
#include "simplify/split_windows.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

/// The operand and the axes, which the parts of one reduction have in common.
using State = std::pair<NodeId, llvm::SmallVector<int, 4>>;

State stateOf(const Node& reduction) {
  return {reduction.operands[0], reduction.axes};
}

bool isWelford(const Node& node) {
  return node.kind == NodeKind::Reduce && node.combiner == Combiner::Welford;
}

bool isRealProduct(const Node& node) {
  return (node.kind == NodeKind::Reduce || node.kind == NodeKind::Scan) &&
         node.combiner == Combiner::Prod && categoryOf(node.dtype) == Category::Float;
}

/// Whether the node is one of the steps from a sum of squared deviations to `var` or `std`, if its
/// first operand is.
bool continuesVariance(const Node& node) {
  return node.is(Op::Div) || node.is(Op::Sqrt) || node.kind == NodeKind::Reshape;
}

/// The Welford states of normalizations, which give both a mean and rsqrt(variance + eps).
std::set<State> findNorms(const Graph& graph) {
  std::set<State> means;
  for (const Node& node : graph.nodes) {
    if (isWelford(node) && node.part == 0) means.insert(stateOf(node));
  }
  std::set<State> norms;
  for (const Node& node : graph.nodes) {
    if (!node.is(Op::Rsqrt) || !graph[node.operands[0]].is(Op::Add)) continue;
    NodeId source = graph[node.operands[0]].operands[0];
    while (continuesVariance(graph[source])) source = graph[source].operands[0];
    if (isWelford(graph[source]) && means.contains(stateOf(graph[source])))
      norms.insert(stateOf(graph[source]));
  }
  return norms;
}

/// A product that is zero whenever a factor is. Lanes and blocks each multiply a part of a row, and
/// one part may overflow while another is zero, which would give NaN. The product of the factors'
/// signs cannot overflow, and is zero just if a factor is.
Value productWithZeros(GraphBuilder& builder, const Node& reduction, const Value& x) {
  const Value signs = where(isFinite(x) & (x != 0), copysign(1, x), x);
  const Value sign = builder.add(reduction, {signs});
  return where(sign == 0, sign, builder.add(reduction, {x}));
}

/// Whether reading an element of the value a second time computes nothing again.
bool isInMemory(const Graph& graph, NodeId id) {
  // The operand of a window is stored, or cheap, since the windows read it several times anyway.
  while (graph[id].kind != NodeKind::Window && (graph[id].isView() || graph[id].is(Op::Cast)))
    id = graph[id].operands[0];
  return graph[id].kind == NodeKind::Window || graph[id].isGiven();
}

/// The length of a variance's rows, if `shiftedMoment` can compute it.
std::optional<int64_t> shiftedLength(const Graph& graph, const Node& node) {
  constexpr int64_t max_length = int64_t{1} << 16;
  if (!isWelford(node) || node.part > 1 || !isInMemory(graph, node.operands[0]))
    return std::nullopt;
  Extent count = 1;
  for (const int axis : node.axes) count = count * graph[node.operands[0]].shape[axis];
  const std::optional<int64_t> length = count.constant();
  return length && *length > 1 && *length <= max_length ? length : std::nullopt;
}

/// The sums of the distances to an origin, and of their squares.
struct Distances {
  Value total;
  Value squares;
};

Distances sumDistances(const Value& x, const Value& origin, const Axes& axes) {
  const Value distances = x - origin;
  return {reduce(distances, Combiner::Sum, 0, axes),
          reduce(distances * distances, Combiner::Sum, 0, axes)};
}

/// The mean and the sum of squared deviations follow from two plain sums of the distances to the
/// row's first element. For n elements, the squares of those add up to at most n + 1 times the
/// result. So subtracting cancels at most 17 of the 29 bits that f64 has beyond f32.
struct Moments {
  Value mean;
  Value deviations;
};

Moments momentsOf(const Value& first, const Distances& sums, int64_t length) {
  const auto& [total, squares] = sums;
  const Value shift = total * (1.0 / static_cast<double>(length));
  // NOLINTNEXTLINE(misc-redundant-expression): it is NaN if an element was infinite.
  return {reshape(first, total.shape()) + shift + (total - total), squares - total * shift};
}

/// Each block of a window counts as so many elements at its mean, plus its own squared deviations.
Distances sumDistances(const SplitWindows& windows, const Value& origin, const Axes& axes) {
  const int64_t length = windows.blockLength();
  const Value blocks = windows.blocks();
  const Value first = narrow(blocks, -1, 0, 1);
  const auto [means, deviations] = momentsOf(first, sumDistances(blocks, first, axes), length);
  Distances sums = sumDistances(windows.byWindow(means), origin, axes);
  sums = {sums.total * length, sums.squares * length + sum(windows.byWindow(deviations), axes)};
  const OptionalValue remainder = windows.remainder();
  if (!remainder) return sums;
  const Distances others = sumDistances(*remainder, origin, axes);
  return {sums.total + others.total, sums.squares + others.squares};
}

Value shiftedMoment(const Node& welford, const Value& x, int64_t length, RewriteContext& context) {
  const Axes axes(welford.axes.begin(), welford.axes.end());
  Value first = x;
  for (const int axis : axes) first = narrow(first, axis, 0, 1);
  const auto windows = SplitWindows::of(x, axes, context);
  const Moments moments = momentsOf(
      first, windows ? sumDistances(*windows, first, axes) : sumDistances(x, first, axes), length);
  return welford.part == 1 ? moments.deviations : moments.mean;
}

Value inF64(GraphBuilder& builder, Node node, llvm::ArrayRef<Value> operands) {
  node.dtype = DType::F64;
  node.name.clear();
  if (isRealProduct(node) && node.kind == NodeKind::Reduce)
    return productWithZeros(builder, node, operands[0]);
  return builder.add(node, operands);
}

}  // namespace

Graph widenStatistics(const Graph& graph, RewriteContext* context) {
  const bool may_shift = context != nullptr && !context->target.batch_invariant;
  const std::set<State> norms = findNorms(graph);
  const auto is_widened = [&](const Node& node) {
    const bool is_f32_variance = isWelford(node) && node.dtype == DType::F32;
    return isRealProduct(node) || (is_f32_variance && !norms.contains(stateOf(node)));
  };
  if (llvm::none_of(graph.nodes, is_widened)) return graph;

  const auto builder = std::make_shared<GraphBuilder>(graph);
  std::vector<NodeId> new_ids;
  // For the steps of each variance: their values before they are rounded to f32.
  std::vector<std::optional<Value>> unrounded(graph.size());
  for (const auto& [id, node] : llvm::enumerate(graph.nodes)) {
    builder->setLocation(node.location);
    std::vector<Value> operands;
    for (const NodeId operand : node.operands)
      operands.push_back(builder->valueOf(new_ids[operand]));

    const bool is_step = continuesVariance(node) && unrounded[node.operands[0]].has_value();
    if (is_step || is_widened(node)) {
      for (Value& operand : operands) operand = cast(operand, DType::F64);
      if (is_step) operands[0] = unrounded[node.operands[0]].value();
      const std::optional<int64_t> length = may_shift ? shiftedLength(graph, node) : std::nullopt;
      const Value value = length ? shiftedMoment(node, operands[0], *length, *context)
                                 : inF64(*builder, node, operands);
      if (is_step || (isWelford(node) && node.part == 1)) unrounded[id] = value;
      new_ids.push_back(builder->idOf(cast(value, node.dtype)));
    } else {
      new_ids.push_back(builder->idOf(builder->add(node, operands)));
    }
    builder->setName(new_ids.back(), node.name);
  }
  return builder->finish(new_ids);
}

}  // namespace fusewright
