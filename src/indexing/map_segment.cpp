// Finds the axes of a segment's iteration space.
#include "indexing/mapper.h"

namespace fusewright {
namespace {

std::optional<Refusal> mapOnto(const BoundGraph& bound, const Segment& segment, NodeId anchor,
                               bool keeps_order, IterationSpace& space) {
  OrRefusal<Placement> placement = place(bound, segment, anchor, space.axes);
  if (const auto* refusal = std::get_if<Refusal>(&placement)) return *refusal;
  if (keeps_order && !reducesInOrder(bound, std::get<Placement>(placement), space.axes))
    return Refusal{RefusalKind::DifferentReductionAxes,
                   "a batch-invariant kernel adds the elements of each row in their own order"};
  return mapOperations(bound, segment, std::get<Placement>(std::move(placement)), {}, space);
}

}  // namespace

OrRefusal<IterationSpace> mapSegment(const BoundGraph& bound, const Segment& segment,
                                     bool keeps_order) {
  const NodeId anchor = chooseAnchor(bound, segment);
  Quantities extents = bound[anchor].shape;
  llvm::erase(extents, Quantity(1));
  while (true) {
    IterationSpace space = emptySpace(extents);
    const std::optional<Refusal> refusal = mapOnto(bound, segment, anchor, keeps_order, space);
    if (splitAnAxis(*space.pool, space.axes, extents)) continue;
    if (refusal) return *refusal;
    return mergeAxes(std::move(space), keeps_order);
  }
}

}  // namespace fusewright
