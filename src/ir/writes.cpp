#include "ir/writes.h"

#include <algorithm>

#include "ir/casts.h"
#include "ir/operands.h"
#include "support/error.h"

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

Node cloneOf(const Node& like, NodeId id) {
  return {.kind = NodeKind::Elementwise,
          .dtype = like.dtype,
          .shape = like.shape,
          .operands = {id},
          .op = Op::Clone,
          .location = like.location};
}

Value overwrite(const Value& x, const Value& view, const Value& source) {
  GraphBuilder& builder = GraphBuilder::of({x, view, source});
  const NodeId whole = builder.idOf(x);
  const NodeId part = builder.idOf(view);
  if (!viewsBetween(builder.graph(), whole, part))
    throwUserError(
        "overwrite needs a view of {}, but {} is none; make it from that value with slices, "
        "permutations, reshapes and flips only",
        labelOf(x), labelOf(view));
  const Value piece = broadcast(castToTensor(builder, source, x.dtype()), view.shape());
  return builder.add(nodeFrom(NodeKind::Overwrite, x, x.shape()), {x, view, piece});
}

}  // namespace fusewright
