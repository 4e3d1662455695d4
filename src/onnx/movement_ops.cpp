// Views, and ops that join, cut, repeat and pad.
#include <algorithm>

#include "api/describe.h"
#include "onnx/ops.h"
#include "onnx/tensors.h"

namespace fusewright::onnx {
namespace {

// Exporters write the ends of int64 for "to the end", which arithmetic on extents would overflow.
constexpr int64_t endless = int64_t{1} << 48;

Value reshapeTo(const Node& node) {
  Shape shape = node.extents(1);
  for (int axis = 0; axis < std::ssize(shape) && !node.flag("allowzero"); ++axis) {
    if (shape[axis] == 0) {
      shape[axis] = extentsBetween(node[0], axis, axis + 1)[0];
    } else if (axis < node[0].rank() && !shape[axis].constant()) {
      // A call in which a named size makes this 0 gets an import of its own, which copies.
      requireAtMost(node.builder, min(node[0].shape()[axis], 1), shape[axis],
                    "a 0 in the shape of a Reshape would copy an extent");
    }
  }
  return reshape(node[0], shape);
}

Value flattenAt(const Node& node) {
  const Value x = node[0];
  const int axis = node.integer("axis", 1) == x.rank() ? x.rank() : node.axis(1);
  return reshape(
      x, {productOf(extentsBetween(x, 0, axis)), productOf(extentsBetween(x, axis, x.rank()))});
}

Value squeezeAxes(const Node& node) {
  const Value x = node[0];
  const std::optional<Integers> given = node.list("axes", 1);
  const Axes axes = axesOf(given.value_or(Integers()), x.rank());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Extent extent = x.shape()[axis];
    if (given ? std::ranges::count(axes, axis) == 0 : fixed(extent) != 1) shape.push_back(extent);
  }
  return reshape(x, shape);
}

Value unsqueezeAxes(const Node& node) {
  Value x = node[0];
  const Integers given = node.list("axes", 1).value_or(Integers());
  Axes axes = axesOf(given, x.rank() + static_cast<int>(given.size()));
  std::ranges::sort(axes);
  for (const int axis : axes) x = unsqueeze(x, axis);
  return x;
}

Value transposeAxes(const Node& node) {
  Axes order = axesBetween(0, node[0].rank());
  std::ranges::reverse(order);
  const std::optional<Integers> given = node.find<Integers>("perm");
  return permute(node[0], given ? axesOf(*given, node[0].rank()) : order);
}

/// Expand broadcasts both ways: the given shape may have a 1 where the value does not.
Value expandTo(const Node& node) {
  const Value both = node.builder.full(node.extents(1), true, DType::Bool) &
                     node.builder.full(node[0].shape(), true, DType::Bool);
  return broadcast(node[0], both.shape());
}

Value tile(const Node& node) {
  Value x = node[0];
  const Shape repeats = node.extents(1);
  require(std::ssize(repeats) == x.rank(), "it needs a count for each axis");
  for (int axis = 0; axis < x.rank(); ++axis) {
    Shape shape = x.shape();
    shape.insert(shape.begin() + axis, repeats[axis]);
    x = flatten(broadcast(unsqueeze(x, axis), shape), axis, axis + 1);
  }
  return x;
}

std::vector<Value> splitAxis(const Node& node) {
  const int axis = node.axis(0);
  if (node.has(1)) return split(node[0], node.extents(1), axis);
  if (const auto given = node.find<Integers>("split"))
    return split(node[0], {given->begin(), given->end()}, axis);
  const int64_t count = std::max<int64_t>(std::ssize(node.source.outputs), 1);
  const Extent length = node[0].shape()[axis];
  Shape lengths(count, (length + count - 1) / count);
  lengths.back() = length - lengths[0] * (count - 1);
  return split(node[0], lengths, axis);
}

Value sliceAxis(const Value& x, int axis, const Extent& start, const Extent& stop, int64_t step) {
  const auto bounded = [](const Extent& bound) {
    return bound.constant() ? Extent(std::clamp(fixed(bound), -endless, endless)) : bound;
  };
  if (step < 0) {
    // Position i is position -1 - i of the flipped axis, whichever end each is counted from.
    Extent first = bounded(-1 - fixed(start));
    // Unlike NumPy, ONNX starts at the first element if the start lies before it.
    if (fixed(start) < -1) first = min(first, max(x.shape()[axis] - 1, 0));
    return sliceAxis(flip(x, {axis}), axis, first, -1 - fixed(stop), -std::max(step, -endless));
  }
  return slice(x, axis, bounded(start),
               bounded(stop) == endless ? std::nullopt : std::optional(bounded(stop)),
               std::min(step, endless));
}

Value sliceAxes(const Node& node) {
  Value x = node[0];
  const Shape starts = node.extents("starts", 1);
  const Shape stops = node.extents("ends", 2);
  const std::optional<Integers> listed = node.list("axes", 3);
  const Axes axes =
      listed ? axesOf(*listed, x.rank()) : axesBetween(0, static_cast<int>(starts.size()));
  const Integers steps = node.has(4) ? node.integers(4) : Integers(axes.size(), 1);
  require(
      starts.size() == axes.size() && stops.size() == axes.size() && steps.size() == axes.size(),
      "it needs a start, an end and a step for each axis");
  for (size_t number = 0; number < axes.size(); ++number)
    x = sliceAxis(x, axes[number], starts[number], stops[number], steps[number]);
  return x;
}

/// Where each element of a padded axis comes from.
Value sourceOfPadding(const Value& position, const Extent& length, const std::string& mode) {
  if (mode == "edge") return clamp(position, 0, length - 1);
  if (mode == "wrap") return position % length;
  if (mode != "reflect") throwUnsupported("the mode '" + mode + "'");
  return Value(length - 1) - abs(position % max(2 * length - 2, 1) - (length - 1));
}

/// Pads one axis. A negative amount removes elements. In constant mode that happens after the
/// padding is added, and in the other modes before.
Value padAxis(const Node& node, const Value& x, int axis, const Extent& before,
              const Extent& after) {
  const auto cropped = [&](const Value& y) {
    return narrow(y, axis, max(0 - before, 0), y.shape()[axis] + min(before, 0) + min(after, 0));
  };
  const std::string mode = node.text("mode", "constant");
  if (mode == "constant") {
    // Before opset 11 the value is an attribute.
    const Value fill = node.has(2) ? reshape(node[2], {}) : Value(node.real("value", 0));
    return cropped(pad(x, axis, max(before, 0), max(after, 0), fill));
  }
  const Value kept = cropped(x);
  const Extent length = kept.shape()[axis];
  const Value positions = node.builder.arange(min(0 - before, 0), length + max(after, 0));
  return indexSelect(kept, axis, sourceOfPadding(positions, length, mode));
}

Value padAxes(const Node& node) {
  Value x = node[0];
  const Shape amounts = node.extents("pads", 1);
  const Axes axes = node.has(3) ? axesOf(node.integers(3), x.rank()) : axesBetween(0, x.rank());
  require(amounts.size() == 2 * axes.size(), "it needs two amounts for each axis");
  for (size_t number = 0; number < axes.size(); ++number) {
    const Extent& before = amounts[number];
    const Extent& after = amounts[number + axes.size()];
    if (before != 0 || after != 0) x = padAxis(node, x, axes[number], before, after);
  }
  return x;
}

/// An odd difference leaves the extra element at the end, whether it is cut off or added.
Value centreCropOrPad(const Node& node) {
  Value x = node[0];
  const Shape lengths = node.extents(1);
  const std::optional<Integers> listed = node.find<Integers>("axes");
  const Axes axes = listed ? axesOf(*listed, x.rank()) : axesBetween(0, x.rank());
  require(lengths.size() == axes.size(), "it needs a length for each axis");
  for (size_t number = 0; number < axes.size(); ++number) {
    const int axis = axes[number];
    const Extent surplus = max(x.shape()[axis] - lengths[number], 0);
    const Extent lack = max(lengths[number] - x.shape()[axis], 0);
    x = narrow(x, axis, surplus / 2, x.shape()[axis] - surplus);
    x = pad(x, axis, lack / 2, lack - lack / 2);
  }
  return x;
}

Value depthToSpace(const Node& node) {
  const Shape x = extentsBetween(node[0], 0, 4);
  const Extent block = node.required<int64_t>("blocksize");
  const Extent channels = x[1] / (block * block);
  const Value blocks = node.text("mode", "DCR") == "DCR"
                           ? permute(reshape(node[0], {x[0], block, block, channels, x[2], x[3]}),
                                     {0, 3, 4, 1, 5, 2})
                           : permute(reshape(node[0], {x[0], channels, block, block, x[2], x[3]}),
                                     {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {x[0], channels, x[2] * block, x[3] * block});
}

Value spaceToDepth(const Node& node) {
  const Shape x = extentsBetween(node[0], 0, 4);
  const Extent block = node.required<int64_t>("blocksize");
  const Value blocks = reshape(node[0], {x[0], x[1], x[2] / block, block, x[3] / block, block});
  const Axes order =
      node.text("mode", "DCR") == "DCR" ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4};
  return flatten(permute(blocks, order), 1, 3);
}

}  // namespace

void addMovementOps(OpTable& ops) {
  ops["CenterCropPad"] = centreCropOrPad;
  ops["Concat"] = [](const Node& node) { return cat(node.all(), node.axis(0)); };
  ops["DepthToSpace"] = depthToSpace;
  ops["Expand"] = expandTo;
  ops["Flatten"] = flattenAt;
  ops["Pad"] = padAxes;
  ops["Reshape"] = reshapeTo;
  ops["Slice"] = sliceAxes;
  ops["SpaceToDepth"] = spaceToDepth;
  ops["Split"] = splitAxis;
  ops["Squeeze"] = squeezeAxes;
  ops["Tile"] = tile;
  ops["Transpose"] = transposeAxes;
  ops["Unsqueeze"] = unsqueezeAxes;
}

}  // namespace fusewright::onnx
