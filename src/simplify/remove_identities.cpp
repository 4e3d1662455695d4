#include "simplify/graph_copier.h"
#include "simplify/simplify.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

/// The x of an integer x + 0 or x * 1, if the node is one of those.
std::optional<NodeId> identityOperandOf(const Graph& graph, const Node& node) {
  if (node.kind != NodeKind::Elementwise || categoryOf(node.dtype) != Category::Integer ||
      (node.op != Op::Add && node.op != Op::Mul))
    return std::nullopt;
  for (const int side : {0, 1}) {
    const Node& kept = graph[node.operands[side]];
    const Node& other = graph[viewedNode(graph, node.operands[1 - side])];
    if (other.kind == NodeKind::Constant && other.value == Scalar(int64_t{node.op == Op::Mul}) &&
        kept.shape == node.shape && kept.host_scalar == node.host_scalar)
      return node.operands[side];
  }
  return std::nullopt;
}

}  // namespace

Graph removeIdentities(const Graph& graph) {
  GraphCopier copier(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const std::optional<NodeId> same = identityOperandOf(graph, graph[id]))
      copier.redirect(id, copier.newId(*same));
    else
      copier.keep(id, copier.translated(id));
  }
  return std::move(copier).finish();
}

}  // namespace fusewright
