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

/// Gives homes to all that follows these nodes element by element.
void placeFollowers(const BoundGraph& bound, const Segment& segment,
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
  for (const NodeId id : segment.nodes) {
    if (!graph[id].isContractionResult()) continue;
    (graph[id].kind == NodeKind::Contract ? chain.firsts : chain.lasts).push_back(id);
  }
  return chain;
}

Quantities rowExtentsOf(const BoundGraph& bound, const ContractionChain& chain) {
  Quantities extents = leftShapeOf(bound, chain.lasts[0]);
  extents.pop_back();
  llvm::erase(extents, Quantity(1));
  return extents;
}

Quantities innerExtentsOf(const BoundGraph& bound, const ContractionChain& chain) {
  Quantities extents{leftShapeOf(bound, chain.lasts[0]).back()};
  for (const NodeId id : chain.firsts) extents.push_back(leftShapeOf(bound, id).back());
  for (const NodeId id : chain.lasts) extents.push_back(bound[id].shape.back());
  return extents;
}

bool mayShareRightOperand(const BoundGraph& bound, NodeId first, NodeId last) {
  return (bound[last].shape.back() - leftShapeOf(bound, first).back()).highest() <= 0;
}

Placement placeContractions(const BoundGraph& bound, const Segment& segment,
                            const ContractionChain& chain, llvm::ArrayRef<Axis> axes,
                            const SharedRights& shared) {
  const llvm::ArrayRef<Axis> inner = axes.take_back(1 + chain.firsts.size() + chain.lasts.size());
  const Axis& stream = inner[0];
  const llvm::ArrayRef<Axis> depths = inner.slice(1, chain.firsts.size());
  const llvm::ArrayRef<Axis> columns = inner.take_back(chain.lasts.size());
  IndexExpr row;
  for (const Axis& axis : axes.drop_back(inner.size())) row = row * axis.extent + indexAlong(axis);

  Placement placement;
  const auto place = [&](NodeId id, const Axis& summed, const Axis& column,
                         const Axis& right_column) {
    const Position rows = unflatten(row, llvm::ArrayRef(leftShapeOf(bound, id)).drop_back());
    const Position result = withMore(rows, indexAlong(column));
    placement.contractions[id] = {.left = withMore(rows, indexAlong(summed)),
                                  .right = withMore(llvm::ArrayRef(rows).drop_back(),
                                                    {indexAlong(summed), indexAlong(right_column)}),
                                  .along = summed.variable->dependencies,
                                  .axes = dependenciesOf(result)};
    placement.homes[id] = bound.graph()[id].isContractionResult() ? result : rows;
  };
  for (const auto& [id, depth] : llvm::zip_equal(chain.firsts, depths))
    place(id, depth, stream, stream);

  llvm::DenseSet<NodeId> last_parts;
  size_t last = 0;
  for (const NodeId id : segment.nodes) {
    const Node& node = bound.graph()[id];
    if (!node.isContraction() || node.kind == NodeKind::Contract) continue;
    const std::optional<size_t> first = shared[last];
    place(id, stream, columns[last], first ? depths[*first] : columns[last]);
    last_parts.insert(id);
    if (node.isContractionResult()) ++last;
  }
  placeFollowers(bound, segment, std::move(last_parts), placement);
  const auto has_home = [&](NodeId id) { return placement.homes.contains(id); };
  if (!llvm::all_of(segment.results, has_home))
    placeFollowers(bound, segment, {chain.firsts.begin(), chain.firsts.end()}, placement);
  return placement;
}

bool followsElementwise(const BoundGraph& bound, NodeId user, NodeId operand) {
  const NodeKind kind = bound.graph()[user].kind;
  return kind == NodeKind::Reshape || kind == NodeKind::Permute ||
         (kind == NodeKind::Elementwise && bound[user].shape == bound[operand].shape);
}

}  // namespace fusewright
