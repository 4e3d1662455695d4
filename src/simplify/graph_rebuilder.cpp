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
  const Value fitted = reshape(cast(value, node.dtype), node.shape);
  const bool needs_clone = node.is(Op::Clone) && !GraphBuilder::nodeOf(fitted)->is(Op::Clone);
  new_ids_[id] = builder_->idOf(needs_clone ? clone(fitted) : fitted);
  builder_->setName(new_ids_[id], node.name);
}

}  // namespace fusewright
