#include "indexing/halves_placement.h"

namespace fusewright {

std::optional<Quantities> shapeOfHalf(const BoundGraph& bound, const Segment& segment,
                                      NodeId product) {
  const auto is_collective = [&](NodeId id) { return isCollective(bound, id); };
  if (llvm::any_of(segment.nodes, is_collective)) return std::nullopt;
  Quantities half = bound[product].shape;
  for (const NodeId id : segment.results) {
    if (bound[id].shape.empty()) return std::nullopt;
    if (bound[id].shape.back() * 2 == half.back()) half.back() = bound[id].shape.back();
  }

  const Quantity rows = fusewright::product(llvm::ArrayRef(half).drop_back());
  bool has_wide_result = false;
  for (const NodeId id : segment.results) {
    const Quantity columns = bound[id].shape.back();
    const bool is_wide = columns == half.back() * 2;
    if ((!is_wide && columns != half.back()) || bound[id].count != rows * columns ||
        bound[id].storage.packed)
      return std::nullopt;
    has_wide_result |= is_wide;
  }
  return has_wide_result ? std::optional(half) : std::nullopt;
}

Placement placeHalves(const BoundGraph& bound, const Segment& segment,
                      llvm::ArrayRef<Quantity> half, llvm::ArrayRef<Axis> axes) {
  IndexExpr flat;
  for (const Axis& axis : axes) flat = flat * axis.extent + IndexExpr(*axis.variable);
  Placement placement;
  for (const NodeId id : segment.results) {
    Quantities shape = bound[id].shape;
    const bool is_wide = std::exchange(shape.back(), half.back()) != half.back();
    Position home = unflatten(flat, shape);
    placement.homes[id] = home;
    home.back() += half.back();
    if (is_wide) placement.second_homes[id] = std::move(home);
  }
  return placement;
}

}  // namespace fusewright
