#include "indexing/slice_placement.h"

#include "indexing/contraction_placement.h"

namespace fusewright {
namespace {

class SlicePlacer {
 public:
  explicit SlicePlacer(const BoundGraph& bound) : bound_(bound) {}

  void settle(NodeId id, Position home, Predicate guard) {
    placement_.homes[id] = std::move(home);
    placement_.guards[id] = std::move(guard);
  }

  /// Gives the node a home that follows from an operand's, if one does.
  void place(NodeId id) {
    const Node& node = bound_.graph()[id];
    for (const NodeId operand : node.operands) {
      if (!placement_.homes.contains(operand)) continue;
      const Position home = placement_.homes[operand];
      const Predicate guard = placement_.guards[operand];
      if (node.kind == NodeKind::Slice && node.step == 1) return placeSlice(id, home, guard);
      if (followsElementwise(bound_, id, operand))
        return settle(id, node.isView() ? intoView(bound_, id, home) : home, guard);
      if (node.kind == NodeKind::Cat) return placeLikeLast(id);
    }
  }

  Placement& placement() { return placement_; }

 private:
  void placeSlice(NodeId id, Position home, Predicate guard) {
    const Node& node = bound_.graph()[id];
    IndexExpr& index = home[node.axes[0]];
    index = index - bound_.evaluate(node.extent);
    guard.requireLess(-1, index);
    guard.requireLess(index, bound_[id].shape[node.axes[0]]);
    settle(id, std::move(home), std::move(guard));
  }

  /// A cat usually puts together what has been cut apart. So it takes the home of the latest value
  /// with its shape that its first operand descends from.
  void placeLikeLast(NodeId cat) {
    const Graph& graph = bound_.graph();
    const auto is_placed = [&](NodeId id) { return placement_.homes.contains(id); };
    for (NodeId id = cat; !graph[id].isMatmul();) {
      id = *llvm::find_if(graph[id].operands, is_placed);
      if (bound_[id].shape == bound_[cat].shape)
        return settle(cat, placement_.homes[id], placement_.guards[id]);
    }
  }

  const BoundGraph& bound_;
  Placement placement_;
};

}  // namespace

OrRefusal<Placement> placeSlices(const BoundGraph& bound, const Segment& segment, NodeId product,
                                 llvm::ArrayRef<Axis> axes) {
  const Graph& graph = bound.graph();
  IndexExpr flat;
  for (const Axis& axis : axes) flat = flat * axis.extent + IndexExpr(*axis.variable);
  SlicePlacer placer(bound);
  for (const NodeId id : segment.nodes) {
    if (isCollective(bound, id))
      return Refusal{RefusalKind::HasReduction, "an epilogue with slices cannot reduce"};
    if (graph[id].isMatmul() && bound[id].shape == bound[product].shape)
      placer.settle(id, unflatten(flat, bound[id].shape), {});
    else
      placer.place(id);
  }
  for (const NodeId id : segment.results) {
    if (placer.placement().homes.contains(id)) continue;
    return Refusal{RefusalKind::NoCommonShape,
                   fmt::format("{} is not made from a slice of {}", describe(graph, id),
                               describe(graph, product))};
  }
  return std::move(placer.placement());
}

}  // namespace fusewright
