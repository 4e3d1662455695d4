#include "reference/evaluate.h"
#include "simplify/simplify.h"

namespace fusewright {
namespace {

/// The node's value, if it is known now.
std::optional<Scalar> knownValue(const Graph& graph, const Node& node) {
  if (node.kind == NodeKind::Size) return node.extent.constant();
  if (node.kind != NodeKind::Elementwise || node.rank() != 0 || node.isClone()) return std::nullopt;
  // A Scalar is a double, which would not keep the payload of a narrower NaN.
  if (node.is(Op::Bitcast)) return std::nullopt;
  llvm::SmallVector<Scalar, 3> operands;
  for (const NodeId operand : node.operands) {
    if (graph[operand].kind != NodeKind::Constant) return std::nullopt;
    operands.push_back(graph[operand].value);
  }
  return evaluateElement(graph, node, operands);
}

}  // namespace

Graph foldConstants(const Graph& graph) {
  Graph folded = graph;
  for (Node& node : folded.nodes) {
    const std::optional<Scalar> value = knownValue(folded, node);
    if (!value) continue;
    node = Node{.kind = NodeKind::Constant,
                .dtype = node.dtype,
                .value = *value,
                .host_scalar = node.host_scalar,
                .name = node.name,
                .location = node.location};
  }
  return folded;
}

}  // namespace fusewright
