#include "simplify/ascending.h"

#include "llvm/ADT/STLExtras.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

// This bounds the search, since a graph may have many paths to one node.
constexpr int max_ascending_depth = 16;

Axes axesLongerThanOne(const Node& node) {
  Axes axes;
  for (int axis = 0; axis < node.rank(); ++axis) {
    if (node.shape[axis] != 1) axes.push_back(axis);
  }
  return axes;
}

/// The operand's axis that became `axis`, if the reshape only adds and removes axes of one element.
std::optional<int> axisBeforeReshape(const Node& reshape, const Node& operand, int axis) {
  const Axes after = axesLongerThanOne(reshape);
  const Axes before = axesLongerThanOne(operand);
  const auto match = [&](int a, int b) { return reshape.shape[a] == operand.shape[b]; };
  if (!std::ranges::equal(after, before, match)) return std::nullopt;
  return before[llvm::find(after, axis) - after.begin()];
}

bool isMonotonic(const Graph& graph, const Node& node) {
  if (node.is(Op::Cast))
    return node.dtype == DType::I64 && graph[node.operands[0]].dtype == DType::I32;
  return node.isClone() || node.is(Op::Minimum) || node.is(Op::Maximum);
}

bool ascendsAlong(const Graph& graph, NodeId id, int axis, int depth) {
  const Node& node = graph[id];
  if (categoryOf(node.dtype) != Category::Integer || depth > max_ascending_depth) return false;
  if (axis < 0 || node.shape[axis] == 1) return true;
  // Operands of a lower rank match the last axes.
  const auto aligned_operand_ascends = [&](NodeId operand) {
    return ascendsAlong(graph, operand, axis - node.rank() + graph[operand].rank(), depth + 1);
  };
  switch (node.kind) {
    case NodeKind::Iota: return true;
    case NodeKind::Sort: return node.axes[0] == axis && node.part == 0 && !node.ordering.descending;
    // A binary search never finds an earlier place for a greater value, whatever it searches.
    case NodeKind::Search: return node.axes[0] == axis && aligned_operand_ascends(node.operands[1]);
    case NodeKind::Broadcast:
    case NodeKind::Slice: return aligned_operand_ascends(node.operands[0]);
    case NodeKind::Permute:
      return ascendsAlong(graph, node.operands[0], node.axes[axis], depth + 1);
    case NodeKind::Reshape: {
      const std::optional<int> before = axisBeforeReshape(node, graph[node.operands[0]], axis);
      return before && ascendsAlong(graph, node.operands[0], *before, depth + 1);
    }
    case NodeKind::Elementwise:
      return isMonotonic(graph, node) && llvm::all_of(node.operands, aligned_operand_ascends);
    default: return false;
  }
}

}  // namespace

bool ascends(const Value& x) {
  GraphBuilder& builder = GraphBuilder::of(x);
  const NodeId id = builder.idOf(x);
  return ascendsAlong(builder.graph(), id, x.rank() - 1, 0);
}

}  // namespace fusewright
