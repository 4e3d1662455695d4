#include "ir/faults.h"

#include "ir/casts.h"
#include "ir/operands.h"
#include "ir/promotion.h"
#include "ir/writes.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fusewright {

bool canFault(const Node& node) {
  return node.kind == NodeKind::Gather || node.kind == NodeKind::Scatter ||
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

Value withCheck(const Value& x, const Value& condition, const std::string& message, Fault fault) {
  GraphBuilder& builder = GraphBuilder::of({x, condition});
  if (condition.dtype() != DType::Bool)
    throwUserError("a check needs a bool condition, but {} is {}; compare it, as in x != 0",
                   labelOf(condition), dtypeName(condition.dtype()));
  ValueList operands{castToTensor(builder, x, x.dtype()),
                     castToTensor(builder, condition, DType::Bool)};
  // An operand of rank 0 is left as it is, so the shape is that of the one with more axes.
  broadcastTogether(operands);
  const Shape shape = operands[operands[0].rank() == 0 ? 1 : 0].shape();
  for (Value& operand : operands) operand = broadcast(operand, shape);
  Node check = nodeFrom(NodeKind::Check, operands[0], shape);
  check.fault = fault;
  check.message = message;
  return builder.add(std::move(check), operands);
}

}  // namespace fusewright
