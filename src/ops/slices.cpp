// Views that pick elements along one axis: slices, pieces and sliding windows.
#include <algorithm>

#include "ops/operands.h"
#include "sizes/extent_algebra.h"
#include "support/checked_math.h"
#include "support/error.h"
#include "support/shape.h"

namespace fusewright {
namespace {

using Relation = Requirement::Relation;

// Each piece is a node, so a slip such as chunk(x, 1 << 40) would fill the memory.
constexpr int64_t max_pieces = 1 << 16;

void checkStep(int64_t step) {
  if (step <= 0 || step > max_elements)
    throwUserError("the step is {}; use one from 1 to {}", step, max_elements);
}

void checkPieceCount(int64_t count) {
  if (count <= 0 || count > max_pieces)
    throwUserError("cannot split into {} pieces; use from 1 to {}", count, max_pieces);
}

/// Counts a negative position from the end of an axis. One with named sizes must keep the sign that
/// it has for large sizes, since no extent can change its form from call to call.
Extent fromStart(const Value& x, const Extent& position, const Extent& extent) {
  if (const std::optional<int64_t> number = position.constant()) {
    // Front ends write INT64_MAX for "the end"; no axis is long enough to tell the difference.
    if (*number > max_elements) return extent;
    if (*number < -max_elements) return -1;
    return *number < 0 ? extent + position : position;
  }
  GraphBuilder& builder = GraphBuilder::of(x);
  const bool from_end = valueForLargeSizes(position) < 0;
  const std::string reason = fmt::format("the position {} in {} counts from the {}", position.str(),
                                         labelOf(x), from_end ? "end" : "start");
  if (from_end) {
    builder.require(position, Relation::AtMost, -1, reason);
    return extent + position;
  }
  builder.require(0, Relation::AtMost, position, reason);
  return position;
}

/// Every `step`th of the positions [start, stop) that lie inside the axis.
Value sliceClamped(const Value& x, int axis, const Extent& start, const Extent& stop,
                   int64_t step) {
  const Extent extent = x.shape()[axis];
  const Extent end = min(stop, extent);
  const auto count = [&](const Extent& span) { return (span + (step - 1)) / step; };
  // Clamping last gives one form to x[1:] and x[:-1], to x[:3] and x[-3:], and, on an even axis, to
  // x[::2] and x[1::2].
  const Extent length = max(min(count(end - start), count(end)), 0);
  return narrow(x, axis, min(max(start, 0), extent), length, step);
}

/// `count` pieces of `length`, the last of which takes what is left.
std::vector<Value> splitEvenly(const Value& x, int axis, int64_t count, const Extent& length) {
  checkPieceCount(count);
  Shape lengths(count, length);
  lengths.back() = x.shape()[axis] - length * (count - 1);
  return split(x, lengths, axis);
}

}  // namespace

Value narrow(const Value& x, int axis, const Extent& start, const Extent& length, int64_t step) {
  axis = checkedAxis(x, axis);
  checkStep(step);
  Shape shape = x.shape();
  const Extent extent = shape[axis];
  const Extent first = start.constant().value_or(0) < 0 ? extent + start : start;
  if (length.constant().value_or(2) <= 1) step = 1;
  if (first == 0 && length == extent && step == 1) return x;

  GraphBuilder& builder = GraphBuilder::of(x);
  const std::string reason = fmt::format("a slice lies outside axis {} of {}", axis, labelOf(x));
  builder.require(0, Relation::AtMost, length, "a slice has a negative length");
  builder.require(0, Relation::AtMost, first, reason);
  builder.require(first + (length - 1) * step + 1, Relation::AtMost, extent, reason);
  // With a step, the line above lets an empty slice start beyond the end.
  if (step > 1) builder.require(first, Relation::AtMost, extent, reason);

  shape[axis] = length;
  Node node = nodeFrom(NodeKind::Slice, x, shape);
  node.axes = {axis};
  node.extent = first;
  node.step = step;
  return builder.add(std::move(node));
}

Value slice(const Value& x, int axis, const std::optional<Extent>& start,
            const std::optional<Extent>& stop, int64_t step) {
  axis = checkedAxis(x, axis);
  if (step == 0) throwUserError("a slice cannot step by 0; use another step");
  step = std::clamp(step, -max_elements, max_elements);
  const Extent extent = x.shape()[axis];
  // A negative step walks forward through the flipped axis.
  const auto position = [&](const Extent& bound) {
    const Extent forward = fromStart(x, bound, extent);
    return step > 0 ? forward : extent - 1 - forward;
  };
  const Extent first = start ? position(*start) : 0;
  const Extent end = stop ? position(*stop) : extent;
  return sliceClamped(step > 0 ? x : flip(x, {axis}), axis, first, end, std::abs(step));
}

Value select(const Value& x, int axis, const Extent& index) {
  axis = checkedAxis(x, axis);
  Shape shape = x.shape();
  const Extent position = fromStart(x, index, shape[axis]);
  const std::string reason =
      fmt::format("the index {} lies outside axis {} of {}", index.str(), axis, labelOf(x));
  GraphBuilder& builder = GraphBuilder::of(x);
  builder.require(0, Relation::AtMost, position, reason);
  builder.require(position, Relation::AtMost, shape[axis] - 1, reason);
  shape.erase(shape.begin() + axis);
  return reshape(narrow(x, axis, position, 1), shape);
}

std::vector<Value> split(const Value& x, const Shape& lengths, int axis) {
  axis = checkedAxis(x, axis);
  Extent total = 0;
  for (const Extent& length : lengths) total = total + length;
  GraphBuilder::of(x).require(
      total, Relation::Equal, x.shape()[axis],
      fmt::format("the lengths of the pieces do not add up to axis {} of {}", axis, labelOf(x)));
  std::vector<Value> pieces;
  Extent start = 0;
  for (const Extent& length : lengths) {
    pieces.push_back(narrow(x, axis, start, length));
    start = start + length;
  }
  return pieces;
}

std::vector<Value> splitEvery(const Value& x, int64_t length, int axis) {
  axis = checkedAxis(x, axis);
  if (length <= 0) throwUserError("pieces cannot have {} elements; use 1 or more", length);
  const std::optional<int64_t> extent = x.shape()[axis].constant();
  if (!extent)
    throwUserError(
        "axis {} of {} is not constant, so the number of pieces is unknown; list their lengths, or "
        "use chunk",
        axis, labelOf(x));
  return splitEvenly(x, axis, std::max<int64_t>(ceilDiv(*extent, length), 1), length);
}

std::vector<Value> chunk(const Value& x, int64_t chunks, int axis) {
  axis = checkedAxis(x, axis);
  checkPieceCount(chunks);
  const Extent length = (x.shape()[axis] + (chunks - 1)) / chunks;
  // As in PyTorch, a short axis gives fewer chunks.
  if (const int64_t known = length.constant().value_or(0); known > 0)
    return splitEvery(x, known, axis);
  return splitEvenly(x, axis, chunks, length);
}

Value unfold(const Value& x, int axis, const Extent& size, int64_t step) {
  axis = checkedAxis(x, axis);
  checkStep(step);
  Shape shape = x.shape();
  GraphBuilder& builder = GraphBuilder::of(x);
  builder.require(0, Relation::AtMost, size, "a window has a negative size");
  builder.require(size, Relation::AtMost, shape[axis],
                  fmt::format("the window is longer than axis {} of {}", axis, labelOf(x)));
  shape[axis] = (shape[axis] - size) / step + 1;
  shape.push_back(size);
  Node node = nodeFrom(NodeKind::Window, x, shape);
  node.axes = {axis};
  node.step = step;
  return builder.add(std::move(node));
}

}  // namespace fusewright
