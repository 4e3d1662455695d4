#include "indexing/position.h"

namespace fusewright {
namespace {

/// Works on the shortest runs of axes with equal element counts, so that an axis which the reshape
/// leaves alone keeps its index as it is.
Position reshape(const Position& position, llvm::ArrayRef<Quantity> from,
                 llvm::ArrayRef<Quantity> to) {
  Position result;
  size_t next_from = 0;
  while (result.size() < to.size()) {
    const size_t first_from = next_from;
    const size_t first_to = result.size();
    size_t next_to = first_to + 1;
    Quantity have = 1;
    Quantity want = to[first_to];
    while (have != want) {
      if (have.value <= want.value && next_from < from.size())
        have = have * from[next_from++];
      else if (next_to < to.size())
        want = want * to[next_to++];
      else
        throw TooGeneral();
    }
    const size_t count = next_from - first_from;
    const IndexExpr flat =
        flatten(llvm::ArrayRef(position).slice(first_from, count), from.slice(first_from, count));
    result.append(unflatten(flat, to.slice(first_to, next_to - first_to)));
  }
  return result;
}

Position flip(Position position, llvm::ArrayRef<int> axes, llvm::ArrayRef<Quantity> shape) {
  for (const int axis : axes) position[axis] = IndexExpr(shape[axis] - 1) - position[axis];
  return position;
}

}  // namespace

Dependencies dependenciesOf(const Position& position) {
  Dependencies all = 0;
  for (const IndexExpr& index : position) all |= index.dependencies();
  return all;
}

IndexExpr offsetOf(const Position& position, llvm::ArrayRef<Quantity> strides) {
  IndexExpr offset;
  for (const auto& [index, stride] : llvm::zip_equal(position, strides)) offset += index * stride;
  return recombine(offset);
}

IndexExpr flatten(llvm::ArrayRef<IndexExpr> position, llvm::ArrayRef<Quantity> shape) {
  IndexExpr flat;
  for (const auto& [index, extent] : llvm::zip_equal(position, shape)) flat = flat * extent + index;
  return recombine(flat);
}

Position unflatten(const IndexExpr& flat, llvm::ArrayRef<Quantity> shape) {
  Position position(shape.size());
  bool outermost = true;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const IndexExpr quotient = flat / product(shape.drop_front(axis + 1));
    position[axis] = outermost ? quotient : quotient % shape[axis];
    outermost = false;
  }
  return position;
}

Position throughView(const BoundGraph& bound, NodeId view, Position position) {
  const Node& node = bound.graph()[view];
  const Quantities& operand_shape = bound[node.operands[0]].shape;
  switch (node.kind) {
    case NodeKind::Broadcast: {
      Position result(position.end() - operand_shape.size(), position.end());
      for (auto [index, extent] : llvm::zip_equal(result, operand_shape)) {
        if (extent == 1) index = 0;
      }
      return result;
    }
    case NodeKind::Permute: {
      Position result(position.size());
      for (const auto& [axis, from] : llvm::enumerate(node.axes)) result[from] = position[axis];
      return result;
    }
    case NodeKind::Reshape: return reshape(position, bound[view].shape, operand_shape);
    case NodeKind::Flip: return flip(std::move(position), node.axes, operand_shape);
    case NodeKind::Slice: {
      IndexExpr& index = position[node.axes[0]];
      index = index * node.step + bound.evaluate(node.extent);
      return position;
    }
    case NodeKind::Window: {
      const IndexExpr in_window = position.pop_back_val();
      IndexExpr& index = position[node.axes[0]];
      index = index * node.step + in_window;
      return position;
    }
    default: FW_BUG("{} is not a view", opName(node));
  }
}

Position intoView(const BoundGraph& bound, NodeId view, Position position) {
  const Node& node = bound.graph()[view];
  const BoundValue& operand = bound[node.operands[0]];
  if (node.kind == NodeKind::Flip) return flip(std::move(position), node.axes, operand.shape);
  if (node.kind != NodeKind::Permute) return reshape(position, operand.shape, bound[view].shape);
  Position result;
  for (const int from : node.axes) result.push_back(position[from]);
  return result;
}

}  // namespace fusewright
