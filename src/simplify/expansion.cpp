#include "simplify/expansion.h"

#include <limits>

#include "ops/operands.h"
#include "simplify/graph_rebuilder.h"

namespace fusewright {

Graph expandNodes(const Graph& graph, llvm::function_ref<bool(const Node&)> wanted,
                  llvm::function_ref<Value(NodeId, llvm::ArrayRef<Value>)> expand) {
  GraphRebuilder rebuilder(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    rebuilder.copy(id);
    if (!wanted(graph[id])) continue;
    std::vector<Value> operands;
    for (const NodeId operand : graph[id].operands) operands.push_back(rebuilder.valueOf(operand));
    rebuilder.replace(id, expand(id, operands));
  }
  return rebuilder.finish();
}

int bitsToCount(const Extent& count, SizeGuards& guards) {
  int bits = 0;
  while (!guards.isAtMost(count, int64_t{1} << bits)) ++bits;
  return bits;
}

Value positionsUpTo(const Value& neighbour, const Extent& count) {
  return cast(GraphBuilder::of(neighbour).addIota(count), DType::I32);
}

Value checkedTargets(const Value& index, const Extent& targets, const std::string& message,
                     SizeGuards& guards) {
  const Value wide = cast(index, DType::I64);
  const Value is_valid = (wide >= 0) & (wide < targets);
  const Value checked = where(is_valid, withCheck(wide, is_valid, message, Fault::Index), targets);
  const bool is_narrow = guards.isAtMost(targets, std::numeric_limits<int32_t>::max());
  return is_narrow ? cast(checked, DType::I32) : checked;
}

Value stored(const Value& x) {
  // A clone would keep equal subexpressions apart, so only a view or a given value gets one.
  const Node* original = GraphBuilder::nodeOf(x);
  const Value computed = original->isView() || original->isGiven() ? clone(x) : x;
  Node node = *GraphBuilder::nodeOf(computed);
  node.ends_kernel = true;
  return GraphBuilder::of(x).add(std::move(node));
}

Value gatherInRange(const Value& x, const Value& index, int axis) {
  const Node gather{.kind = NodeKind::Gather,
                    .dtype = x.dtype(),
                    .shape = index.shape(),
                    .axes = {checkedAxis(x, axis)},
                    .in_range = true};
  return GraphBuilder::of(x).add(gather, {x, index});
}

}  // namespace fusewright
