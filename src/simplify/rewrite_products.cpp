#include "simplify/rewrite_products.h"

namespace fusewright {

Graph rewriteProducts(const Graph& graph, ProductRewriter rewrite) {
  const auto builder = std::make_shared<GraphBuilder>(graph);
  std::vector<NodeId> new_ids;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    std::vector<Value> operands;
    for (const NodeId used : node.operands) operands.push_back(builder->valueOf(new_ids[used]));
    builder->setLocation(node.location);
    const Value value =
        node.isProduct() ? rewrite(*builder, id, operands) : builder->add(node, operands);
    new_ids.push_back(builder->idOf(value));
    builder->setName(new_ids.back(), node.name);
  }
  return builder->finish(new_ids);
}

}  // namespace fusewright
