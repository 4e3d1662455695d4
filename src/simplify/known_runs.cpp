#include "simplify/known_runs.h"

#include "llvm/ADT/STLExtras.h"

namespace fusewright {
namespace {

Axes axesLongerThanOne(const Node& node) {
  Axes axes;
  for (int axis = 0; axis < node.rank(); ++axis) {
    if (node.shape[axis] != 1) axes.push_back(axis);
  }
  return axes;
}

/// The axis of a view's operand that became `axis`, whole and in order. Nothing if there is none.
std::optional<int> axisBeforeView(const Node& view, const Node& operand, int axis) {
  if (view.shape[axis] == 1) return std::nullopt;
  if (view.kind == NodeKind::Permute) return view.axes[axis];
  if (view.kind == NodeKind::Reshape) {
    const Axes after = axesLongerThanOne(view);
    const Axes before = axesLongerThanOne(operand);
    const auto match = [&](int a, int b) { return view.shape[a] == operand.shape[b]; };
    if (!std::ranges::equal(after, before, match)) return std::nullopt;
    return before[llvm::find(after, axis) - after.begin()];
  }
  const int aligned = axis - view.rank() + operand.rank();
  const bool keeps_axis =
      view.kind == NodeKind::Broadcast || (view.kind == NodeKind::Slice && view.axes[0] != axis);
  if (!keeps_axis || aligned < 0 || operand.shape[aligned] != view.shape[axis]) return std::nullopt;
  return aligned;
}

bool ascends(const Node& node) {
  if (node.kind == NodeKind::Scan) return node.combiner == Combiner::Max;
  return node.kind == NodeKind::Sort && node.part == 0 && !node.ordering.descending;
}

}  // namespace

OptionalValue findEndsOfRuns(const Value& index) {
  GraphBuilder& builder = GraphBuilder::of(index);
  NodeId id = builder.idOf(index);
  const Graph& graph = builder.graph();
  for (int axis = index.rank() - 1; graph[id].isView(); id = graph[id].operands[0]) {
    const std::optional<int> before = axisBeforeView(graph[id], graph[graph[id].operands[0]], axis);
    if (!before) return std::nullopt;
    axis = *before;
  }
  const Node& search = graph[id];
  const bool numbers_runs = search.kind == NodeKind::Search && search.ordering.after_ties &&
                            ascends(graph[search.operands[0]]) &&
                            graph[search.operands[1]].kind == NodeKind::Iota;
  if (!numbers_runs) return std::nullopt;
  return builder.valueOf(search.operands[0]);
}

}  // namespace fusewright
