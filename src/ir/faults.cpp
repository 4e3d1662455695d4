#include "ir/faults.h"

#include "ir/contraction.h"
#include "ir/writes.h"
#include "support/error.h"

namespace fusewright {

bool canFault(const Node& node) {
  return (node.kind == NodeKind::Gather && !node.in_range) || node.kind == NodeKind::Scatter ||
         node.kind == NodeKind::Check;
}

NodeId indexedValue(const Node& node) {
  return node.kind == NodeKind::Scatter ? writtenView(node) : node.operands[0];
}

Extent indexLimit(const Graph& graph, const Node& node) {
  return graph[indexedValue(node)].shape[node.axes[0]];
}

std::string faultMessage(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (node.kind == NodeKind::Check || !node.message.empty()) return node.message;
  if (node.isGroupedMatmul()) {
    return fmt::format("the ends of the groups in {} must not fall, and must be from 0 to {}",
                       describe(graph, viewedNode(graph, node.operands[2])),
                       groupedExtent(graph, node).str());
  }
  return fmt::format(
      "an index in {} is out of range for axis {} of {}; every index must be at least 0 and less "
      "than {}",
      describe(graph, viewedNode(graph, node.operands[1])), node.axes[0],
      describe(graph, indexedValue(node)), indexLimit(graph, node).str());
}

void throwFault(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const std::string message = locationPrefix(graph, node.location) + faultMessage(graph, id);
  switch (node.kind == NodeKind::Check ? node.fault : Fault::Index) {
    case Fault::Index: throw IndexError(message);
    case Fault::ZeroDivision: throw ZeroDivisionError(message);
    case Fault::Value: break;
  }
  throw UserError(message);
}

}  // namespace fusewright
