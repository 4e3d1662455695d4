#include "simplify/expansion.h"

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

Value gatherInRange(const Value& x, const Value& index) {
  const Node gather{.kind = NodeKind::Gather,
                    .dtype = x.dtype(),
                    .shape = index.shape(),
                    .axes = {x.rank() - 1},
                    .in_range = true};
  return GraphBuilder::of(x).add(gather, {x, index});
}

}  // namespace fusewright
