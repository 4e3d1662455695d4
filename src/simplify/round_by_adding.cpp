#include "simplify/round_by_adding.h"

#include <cmath>

#include "simplify/graph_rebuilder.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

// Between 2^23 and 2^24 the floats are the whole numbers, and the low 22 bits of this one are 0.
constexpr double rounding_offset = 0x1.8p23;
// The difference of two such constants stays within those 22 bits.
constexpr double max_quantization_constant = 0x1p20;

struct Quantization {
  NodeId x = 0;
  double zero = 0;
  double low = 0;
  double high = 0;
};

bool castsAMinimum(const Graph& graph, const Node& node) {
  if (!node.is(Op::Cast) || node.host_scalar) return false;
  const Node& operand = graph[node.operands[0]];
  return categoryOf(node.dtype) == Category::Integer &&
         llvm::is_contained({8, 16}, bitsOf(node.dtype)) && operand.dtype == DType::F32 &&
         operand.is(Op::Minimum);
}

/// If the node `id` is `op` of a value and a small whole constant, this moves `id` to that value
/// and returns the constant.
std::optional<double> peelWholeConstant(const Graph& graph, NodeId& id, Op op) {
  const Node& node = graph[id];
  if (!node.is(op)) return std::nullopt;
  const Node& right = graph[node.operands[1]];
  if (right.kind != NodeKind::Constant || graph[node.operands[0]].shape != node.shape)
    return std::nullopt;
  const double number = std::get<double>(right.value);
  if (std::trunc(number) != number || std::abs(number) > max_quantization_constant)
    return std::nullopt;
  id = node.operands[0];
  return number;
}

std::optional<Quantization> findQuantization(const Graph& graph, const Node& node) {
  if (!castsAMinimum(graph, node)) return std::nullopt;
  NodeId id = node.operands[0];
  const std::optional<double> high = peelWholeConstant(graph, id, Op::Minimum);
  const std::optional<double> low = peelWholeConstant(graph, id, Op::Maximum);
  const double zero = peelWholeConstant(graph, id, Op::Add).value_or(0);
  if (!high || !low || !graph[id].is(Op::Round)) return std::nullopt;
  return Quantization{graph[id].operands[0], zero, *low, *high};
}

/// Only the low 16 bits of the result count.
Value quantizedByAdding(const Value& x, const Quantization& how) {
  // This takes one instruction, where a maximum may take two, and it turns NaN into the bound.
  const Value raised = where(x > how.low - how.zero, x, how.low - how.zero);
  Value clamped = minimum(raised, how.high - how.zero);
  // A cast of NaN gives 0.
  if (std::min(how.low, how.high) != 0) clamped = where(eq(x, x), clamped, -how.zero);
  return bitcast(clamped + rounding_offset, DType::I32) + static_cast<int64_t>(how.zero);
}

}  // namespace

bool mayQuantize(const Graph& graph) {
  return llvm::any_of(graph.nodes, [&](const Node& node) { return castsAMinimum(graph, node); });
}

Graph roundByAdding(const Graph& graph) {
  GraphRebuilder rebuilder(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    rebuilder.copy(id);
    if (const std::optional<Quantization> found = findQuantization(graph, graph[id]))
      rebuilder.replace(id, quantizedByAdding(rebuilder.valueOf(found->x), *found));
  }
  return rebuilder.finish();
}

}  // namespace fusewright
