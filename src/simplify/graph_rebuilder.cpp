#include "simplify/graph_rebuilder.h"

namespace fusewright {

void GraphRebuilder::copy(NodeId id) {
  std::vector<Value> operands;
  for (const NodeId operand : graph_[id].operands) operands.push_back(valueOf(operand));
  builder_->setLocation(graph_[id].location);
  new_ids_[id] = builder_->idOf(builder_->add(graph_[id], operands));
}

void GraphRebuilder::replace(NodeId id, const Value& value) {
  const Node& node = graph_[id];
  new_ids_[id] = builder_->idOf(reshape(cast(value, node.dtype), node.shape));
  builder_->setName(new_ids_[id], node.name);
}

}  // namespace fusewright
