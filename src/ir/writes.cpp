#include "ir/writes.h"

#include "llvm/ADT/STLExtras.h"

#include <algorithm>

namespace fusewright {

bool isWritableView(const Node& node) {
  return node.isView() && node.kind != NodeKind::Broadcast && node.kind != NodeKind::Window;
}

NodeId writtenView(const Node& write) {
  if (write.kind == NodeKind::Overwrite) return write.operands[1];
  return write.operands.size() > 3 ? write.operands[3] : write.operands[0];
}

std::optional<llvm::SmallVector<NodeId, 4>> viewsBetween(const Graph& graph, NodeId base,
                                                         NodeId view) {
  llvm::SmallVector<NodeId, 4> views;
  for (; view != base; view = graph[view].operands[0]) {
    if (!isWritableView(graph[view])) return std::nullopt;
    views.push_back(view);
  }
  std::ranges::reverse(views);
  return views;
}

llvm::SmallVector<NodeId, 4> viewsOfWrite(const Graph& graph, const Node& write) {
  return viewsBetween(graph, write.operands[0], writtenView(write)).value();
}

NodeId beforeWrites(const Graph& graph, NodeId id) {
  while (graph[id].isWrite()) id = graph[id].operands[0];
  return id;
}

bool continuesUpdate(const Graph& graph, NodeId id) {
  while (graph[id].isView() || graph[id].isWrite()) id = graph[id].operands[0];
  return llvm::any_of(graph.outputs, [&](const Output& output) {
    return output.kind == Output::Kind::InPlace && graph.inputs[output.input].node == id;
  });
}

Node cloneOf(const Node& like, NodeId id) {
  return {.kind = NodeKind::Elementwise,
          .dtype = like.dtype,
          .shape = like.shape,
          .operands = {id},
          .op = Op::Clone,
          .location = like.location};
}

}  // namespace fusewright
