#include "simplify/graph_copier.h"

#include "ops/graph_builder.h"

namespace fusewright {

Node GraphCopier::translated(NodeId id) const {
  Node node = source_[id];
  for (NodeId& operand : node.operands) operand = new_ids_[operand];
  return node;
}

NodeId GraphCopier::keep(NodeId id, Node node) {
  new_ids_[id] = static_cast<NodeId>(nodes_.size());
  nodes_.push_back(std::move(node));
  return new_ids_[id];
}

Graph GraphCopier::finish() && {
  Graph graph{source_, std::move(nodes_)};
  renumber(graph, new_ids_);
  return graph;
}

}  // namespace fusewright
