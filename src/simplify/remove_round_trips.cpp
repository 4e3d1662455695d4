#include <cmath>

#include "simplify/graph_copier.h"
#include "simplify/simplify.h"
#include "support/dtype.h"
#include "support/exact_casts.h"

namespace fusewright {
namespace {

/// For each f32 value, a narrow float that holds all its elements exactly, if one is known.
std::vector<std::optional<DType>> findNarrowValues(const Graph& graph) {
  std::vector<std::optional<DType>> narrow(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.dtype != DType::F32 || node.kind != NodeKind::Elementwise) continue;
    const NodeId first = node.operands[0];
    if (node.op == Op::Cast && isNarrowFloat(graph[first].dtype)) narrow[id] = graph[first].dtype;
    if (node.op == Op::Abs || node.op == Op::Neg) narrow[id] = narrow[first];
    if ((node.op != Op::Maximum && node.op != Op::Minimum) || !narrow[first]) continue;
    const Node& second = graph[node.operands[1]];
    const bool fits = second.kind == NodeKind::Constant &&
                      sameBits(castScalar(second.value, *narrow[first]), second.value);
    if (fits || narrow[node.operands[1]] == narrow[first]) narrow[id] = narrow[first];
  }
  return narrow;
}

constexpr double unknown_magnitude = INFINITY;

/// The dtype holds every whole number up to this magnitude.
double wholeNumbersOf(DType dtype) {
  switch (dtype) {
    case DType::BF16: return 1 << 8;
    case DType::F16: return 1 << 11;
    case DType::F32: return 1 << 24;
    default: return 0;
  }
}

/// Of an integer constant that is not negative.
double naturalNumber(const Node& node) {
  const auto* number = std::get_if<int64_t>(&node.value);
  const bool is_natural = node.kind == NodeKind::Constant && number != nullptr && *number >= 0;
  return is_natural ? static_cast<double>(*number) : unknown_magnitude;
}

/// A bound on the node's magnitude, if it is a whole number. `known` has those of earlier nodes.
double wholeMagnitude(const Graph& graph, const Node& node, llvm::ArrayRef<double> known) {
  const auto of = [&](int operand) { return known[node.operands[operand]]; };
  if (node.isView() || node.kind == NodeKind::Cat)
    return std::ranges::max(llvm::map_range(node.operands, [&](NodeId id) { return known[id]; }));
  if (node.is(Op::BitwiseAnd))
    return std::min(naturalNumber(graph[node.operands[0]]), naturalNumber(graph[node.operands[1]]));
  if (node.is(Op::ShiftRight) && naturalNumber(graph[node.operands[1]]) < bitsOf(node.dtype))
    return std::ceil(of(0) / std::exp2(naturalNumber(graph[node.operands[1]])));

  double magnitude = unknown_magnitude;
  const auto* real = std::get_if<double>(&node.value);
  if (node.kind == NodeKind::Constant && real != nullptr && *real == std::trunc(*real))
    magnitude = std::abs(*real);
  if (node.is(Op::Cast)) magnitude = of(0);
  if (node.is(Op::Add) || node.is(Op::Sub)) magnitude = of(0) + of(1);
  return magnitude <= wholeNumbersOf(node.dtype) ? magnitude : unknown_magnitude;
}

/// Quantized weights are small whole numbers until they are scaled.
std::vector<double> findWholeMagnitudes(const Graph& graph) {
  std::vector<double> magnitudes;
  for (const Node& node : graph.nodes) {
    const bool is_integer = categoryOf(node.dtype) == Category::Integer ||
                            node.dtype == DType::I4 || node.dtype == DType::U4;
    const double of_dtype = is_integer ? std::exp2(bitsOf(node.dtype)) : unknown_magnitude;
    magnitudes.push_back(std::min(of_dtype, wholeMagnitude(graph, node, magnitudes)));
  }
  return magnitudes;
}

/// Adds the views that lead from a rounding to `view` anew, on the f32 value before that rounding.
NodeId keepUnrounded(const Graph& graph, GraphCopier& copier, NodeId user, NodeId view) {
  const NodeId operand = graph[view].operands[0];
  if (!graph[view].isView()) return copier.newId(operand);
  Node node = graph[view];
  node.dtype = DType::F32;
  node.operands = {keepUnrounded(graph, copier, user, operand)};
  return copier.keep(user, std::move(node));
}

}  // namespace

Graph removeRoundTrips(const Graph& graph) {
  const std::vector<std::optional<DType>> narrow = findNarrowValues(graph);
  const std::vector<double> magnitudes = findWholeMagnitudes(graph);
  const auto changes_nothing = [&](const Node& rounding) {
    if (!rounding.is(Op::Cast) || !isNarrowFloat(rounding.dtype)) return false;
    const NodeId source = rounding.operands[0];
    const bool is_whole = magnitudes[source] <= wholeNumbersOf(rounding.dtype);
    const bool is_held = narrow[source] && hasAllValuesOf(rounding.dtype, *narrow[source]);
    return graph[source].dtype == DType::F32 && (is_held || is_whole);
  };
  GraphCopier copier(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.is(Op::Cast) && node.dtype == DType::F32 &&
        changes_nothing(graph[viewedNode(graph, node.operands[0])]))
      copier.redirect(id, keepUnrounded(graph, copier, id, node.operands[0]));
    else
      copier.keep(id, copier.translated(id));
  }
  return std::move(copier).finish();
}

}  // namespace fusewright
