#include "indexing/contraction_placement.h"

#include "llvm/ADT/DenseSet.h"

namespace fusewright {
namespace {

Position withMore(llvm::ArrayRef<IndexExpr> start, llvm::ArrayRef<IndexExpr> more) {
  Position position(start);
  llvm::append_range(position, more);
  return position;
}

IndexExpr indexAlong(const Axis& axis) {
  return axis.extent == 1 ? IndexExpr() : IndexExpr(*axis.variable);
}

const Quantities& leftShapeOf(const BoundGraph& bound, NodeId contraction) {
  return bound[bound.graph()[contraction].operands[0]].shape;
}

/// Gives homes to the epilogue: all that follows the last contraction element by element.
void placeEpilogue(const BoundGraph& bound, const Segment& segment,
                   llvm::DenseSet<NodeId> following, Placement& placement) {
  for (const NodeId id : segment.nodes) {
    const Node& node = bound.graph()[id];
    const auto* source = llvm::find_if(node.operands, [&](NodeId operand) {
      return following.contains(operand) && followsElementwise(bound, id, operand);
    });
    if (source == node.operands.end()) continue;
    const Position before = placement.homes[*source];
    placement.homes[id] = node.isView() ? intoView(bound, id, before) : before;
    following.insert(id);
  }
}

}  // namespace

ContractionChain chainOf(const Graph& graph, const Segment& segment) {
  ContractionChain chain;
  llvm::copy_if(segment.nodes, std::back_inserter(chain),
                [&](NodeId id) { return graph[id].isContractionResult(); });
  return chain;
}

Quantities rowExtentsOf(const BoundGraph& bound, const ContractionChain& chain) {
  Quantities extents = leftShapeOf(bound, chain.back());
  extents.pop_back();
  llvm::erase(extents, Quantity(1));
  return extents;
}

Quantities innerExtentsOf(const BoundGraph& bound, const ContractionChain& chain) {
  Quantities extents;
  for (const NodeId id : llvm::reverse(chain)) extents.push_back(leftShapeOf(bound, id).back());
  extents.push_back(bound[chain.back()].shape.back());
  return extents;
}

bool mayShareRightOperand(const BoundGraph& bound, const ContractionChain& chain) {
  const Quantity columns = bound[chain.back()].shape.back();
  return chain.size() > 1 && (columns - leftShapeOf(bound, chain.front()).back()).highest() <= 0;
}

Placement placeContractions(const BoundGraph& bound, const Segment& segment,
                            const ContractionChain& chain, llvm::ArrayRef<Axis> axes,
                            bool shares_right_operand) {
  IndexExpr row;
  for (const Axis& axis : axes.drop_back(chain.size() + 1))
    row = row * axis.extent + indexAlong(axis);
  const auto summed_axis = [&](size_t number) -> const Axis& {
    return axes[axes.size() - 2 - number];
  };

  Placement placement;
  llvm::DenseSet<NodeId> last_parts;
  size_t number = 0;
  for (const NodeId id : segment.nodes) {
    const Node& node = bound.graph()[id];
    if (!node.isContraction()) continue;
    const bool is_last = number + 1 == chain.size();
    const Position rows = unflatten(row, llvm::ArrayRef(leftShapeOf(bound, id)).drop_back());
    const IndexExpr summed = indexAlong(summed_axis(number));
    const IndexExpr column = indexAlong(is_last ? axes.back() : summed_axis(number + 1));
    const IndexExpr right_column =
        is_last && shares_right_operand ? indexAlong(summed_axis(0)) : column;
    const Position result = withMore(rows, column);
    placement.contractions[id] = {
        .left = withMore(rows, summed),
        .right = withMore(llvm::ArrayRef(rows).drop_back(), {summed, right_column}),
        .along = summed_axis(number).variable->dependencies,
        .axes = dependenciesOf(result)};
    placement.homes[id] = node.isContractionResult() ? result : rows;
    if (is_last) last_parts.insert(id);
    if (node.isContractionResult()) ++number;
  }
  placeEpilogue(bound, segment, std::move(last_parts), placement);
  return placement;
}

bool followsElementwise(const BoundGraph& bound, NodeId user, NodeId operand) {
  const NodeKind kind = bound.graph()[user].kind;
  return kind == NodeKind::Reshape || kind == NodeKind::Permute ||
         (kind == NodeKind::Elementwise && bound[user].shape == bound[operand].shape);
}

}  // namespace fusewright
