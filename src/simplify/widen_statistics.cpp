#include "simplify/widen_statistics.h"

#include <set>

#include "llvm/ADT/STLExtras.h"
#include "ops/graph_builder.h"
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

}  // namespace

Graph widenStatistics(const Graph& graph) {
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
      Node wide = node;
      wide.dtype = DType::F64;
      wide.name.clear();
      const Value value = isRealProduct(node) && node.kind == NodeKind::Reduce
                              ? productWithZeros(*builder, wide, operands[0])
                              : builder->add(wide, operands);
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
