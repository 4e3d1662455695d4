// Views that keep every element: broadcast, permute, reshape and flip.
#include <numeric>

#include "llvm/ADT/STLExtras.h"
#include "ops/operands.h"
#include "sizes/extent_algebra.h"
#include "support/error.h"

namespace fusewright {
namespace {

using Relation = Requirement::Relation;

/// Replaces the -1 in `shape`, if it has one, so that it holds `count` elements.
Shape inferMissingExtent(Shape shape, const Extent& count) {
  const auto missing = llvm::find(shape, Extent(-1));
  if (missing == shape.end()) return shape;
  const std::string given = extentsText(shape);
  *missing = 1;
  if (llvm::is_contained(shape, Extent(-1)))
    throwUserError("the shape {} has more than one -1; spell out all but one", given);
  const Extent others = productOf(shape);
  if (others == 0)
    throwUserError("the -1 in the shape {} could be anything, as another extent is 0; spell it out",
                   given);
  *missing = count / others;
  return shape;
}

/// `shape`, with its axes from `first` to `last` replaced.
Shape replaceAxes(Shape shape, int first, int last, const Shape& replacement) {
  shape.erase(shape.begin() + first, shape.begin() + last + 1);
  shape.insert(shape.begin() + first, replacement.begin(), replacement.end());
  return shape;
}

}  // namespace

Value broadcast(const Value& x, const Shape& shape) {
  GraphBuilder& builder = GraphBuilder::of(x);
  const Shape old_shape = x.shape();
  if (old_shape == shape) return x;
  const auto problem = [&] {
    return fmt::format("{} does not broadcast from {} to {}", labelOf(x), extentsText(old_shape),
                       extentsText(shape));
  };
  if (old_shape.size() > shape.size())
    throwUserError("{}, which has fewer axes; reshape or reduce it first", problem());
  builder.requireNonNegative(shape);
  for (const auto& [from, to] : llvm::zip(llvm::reverse(old_shape), llvm::reverse(shape))) {
    if (from != to && from != 1) builder.require(from, Relation::OneOrEqual, to, problem());
  }
  return builder.add(nodeFrom(NodeKind::Broadcast, x, shape));
}

Value expand(const Value& x, const Shape& shape) {
  const Shape old_shape = x.shape();
  Shape target = shape;
  for (const auto [to, from] : llvm::zip(llvm::reverse(target), llvm::reverse(old_shape))) {
    if (to == -1) to = from;
  }
  return broadcast(x, target);
}

Value permute(const Value& x, const Axes& axes) {
  if (std::ssize(axes) != x.rank())
    throwUserError("{} has rank {}, but its permutation lists {} axes; list each axis once",
                   labelOf(x), x.rank(), axes.size());
  const Axes order = checkedAxes(x, axes);
  if (llvm::is_sorted(order)) return x;
  Node node = nodeFrom(NodeKind::Permute, x, extentsAlong(x, order));
  node.axes.assign(order.begin(), order.end());
  return GraphBuilder::of(x).add(std::move(node));
}

Value transpose(const Value& x, int first, int second) {
  Axes order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  const int a = checkedAxis(x, first);
  const int b = checkedAxis(x, second);
  std::swap(order[a], order[b]);
  return permute(x, order);
}

Value reshape(const Value& x, const Shape& shape) {
  GraphBuilder& builder = GraphBuilder::of(x);
  const Shape old_shape = x.shape();
  const Extent count = productOf(old_shape);
  const Shape target = inferMissingExtent(shape, count);
  if (target == old_shape) return x;
  builder.requireNonNegative(target);
  const Extent new_count = productOf(target);
  if (new_count != count)
    builder.require(new_count, Relation::Equal, count,
                    fmt::format("reshaping {} from {} to {} changes the number of elements",
                                labelOf(x), extentsText(old_shape), extentsText(shape)));
  return builder.add(nodeFrom(NodeKind::Reshape, x, target));
}

Value flatten(const Value& x, int first, int last) {
  if (x.rank() == 0) return flatten(reshape(x, {1}), first, last);
  const int begin = checkedAxis(x, first);
  const int end = checkedAxis(x, last);
  if (begin > end)
    throwUserError("flatten cannot go from axis {} back to axis {}; swap the two", begin, end);
  const Shape shape = x.shape();
  const Extent merged = productOf(llvm::ArrayRef(shape).slice(begin, end - begin + 1));
  return reshape(x, replaceAxes(shape, begin, end, {merged}));
}

Value unflatten(const Value& x, int axis, const Shape& extents) {
  axis = checkedAxis(x, axis);
  const Shape shape = x.shape();
  const Shape new_extents = inferMissingExtent(extents, shape[axis]);
  GraphBuilder& builder = GraphBuilder::of(x);
  builder.requireNonNegative(new_extents);
  builder.require(
      productOf(new_extents), Relation::Equal, shape[axis],
      fmt::format("axis {} of {} does not split into {}", axis, labelOf(x), extentsText(extents)));
  return reshape(x, replaceAxes(shape, axis, axis, new_extents));
}

Value squeeze(const Value& x, const Axes& axes) {
  Shape shape = x.shape();
  const Axes candidates = reducedAxes(x, axes);
  for (const int axis : llvm::reverse(candidates)) {
    if (shape[axis] == 1) shape.erase(shape.begin() + axis);
  }
  return reshape(x, shape);
}

Value unsqueeze(const Value& x, int axis) {
  return restoreAxes(x, {checkedNewAxis(x, axis)});
}

Value flip(const Value& x, const Axes& axes) {
  if (axes.empty()) return x;
  Axes flipped = checkedAxes(x, axes);
  llvm::sort(flipped);
  Node node = nodeFrom(NodeKind::Flip, x, x.shape());
  node.axes.assign(flipped.begin(), flipped.end());
  return GraphBuilder::of(x).add(std::move(node));
}

}  // namespace fusewright
