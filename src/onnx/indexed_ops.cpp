// Gathers and scatters.
#include "fusewright/scatters.h"
#include "onnx/ops.h"
#include "onnx/tensors.h"

namespace fusewright::onnx {
namespace {

/// A negative index counts from the end. The result has the name of the node's second input, so
/// that the error for an index out of range does.
Value wrapped(const Node& node, const Value& index, const Extent& length) {
  const Value wide = cast(index, DType::I64);
  return node.builder.name(where(wide < 0, wide + length, wide), node.source.inputs.at(1));
}

Value gatherAxis(const Node& node) {
  const Value x = node[0];
  const int axis = node.axis(0);
  const std::optional<Numbers> known = numbersOf(node.item(1));
  if (known && known->shape.empty()) return select(x, axis, known->elements[0]);
  const Value picked = indexSelect(
      x, axis, reshape(wrapped(node, node[1], x.shape()[axis]), {productOf(node[1].shape())}));
  return reshape(picked, joined(joined(extentsBetween(x, 0, axis), node[1].shape()),
                                extentsBetween(x, axis + 1, x.rank())));
}

/// Turns the index tuples of GatherND and ScatterND into one index along one axis.
struct Slices {
  Slices(const Node& node, int batch_axes);

  /// The data, with its batch axes and its indexed axes flattened into the first.
  Value x;
  /// For each tuple, a position along that axis, or -1 if the tuple is out of range.
  Value index;
  /// The shape of the slices that the tuples name, which is that of GatherND's result.
  Shape shape;
};

Slices::Slices(const Node& node, int batch_axes) : x(node[0]), index(node[1]) {
  const Shape lists = extentsBetween(index, 0, index.rank() - 1);
  const int end =
      batch_axes + static_cast<int>(std::min<int64_t>(fixed(index.shape().back()), x.rank() + 1));
  const Shape rest = extentsBetween(x, end, x.rank());
  const Shape batches = extentsBetween(index, 0, batch_axes);
  Value flat =
      reshape(node.builder.iota(productOf(batches)),
              joined(batches, Shape(std::max(std::ssize(lists) - batch_axes, ptrdiff_t{0}), 1)));
  Value is_inside = node.builder.full({}, true, DType::Bool);
  for (int axis = batch_axes; axis < end; ++axis) {
    const Extent length = x.shape()[axis];
    const Value coordinate = wrapped(node, select(index, -1, axis - batch_axes), length);
    // A coordinate that is outside its axis could still give a position inside the flattened axis.
    is_inside = is_inside & (coordinate >= 0) & (coordinate < length);
    flat = flat * length + coordinate;
  }
  index = reshape(broadcast(where(is_inside, flat, -1), lists), {productOf(lists)});
  x = reshape(x, joined({productOf(extentsBetween(x, 0, end))}, rest));
  shape = joined(lists, rest);
}

std::optional<ScatterReduction> scatterReductionOf(const Node& node) {
  const std::string name = node.text("reduction", "none");
  if (name == "none") return std::nullopt;
  if (name == "add") return ScatterReduction::Sum;
  if (name == "mul") return ScatterReduction::Prod;
  if (name == "max") return ScatterReduction::Amax;
  if (name != "min") throwUnsupported("a scatter with the reduction " + name);
  return ScatterReduction::Amin;
}

Value scatterElements(const Node& node) {
  const int axis = node.axis(0);
  const Value index = wrapped(node, node[1], node[0].shape()[axis]);
  const std::optional<ScatterReduction> reduction = scatterReductionOf(node);
  return reduction ? scatterReduce(node[0], axis, index, node[2], *reduction)
                   : scatter(node[0], axis, index, node[2]);
}

Value scatterSlices(const Node& node) {
  const Slices slices(node, 0);
  const Value updates =
      reshape(node[2], joined(slices.index.shape(), extentsBetween(slices.x, 1, slices.x.rank())));
  const std::optional<ScatterReduction> reduction = scatterReductionOf(node);
  return reshape(reduction ? indexReduce(slices.x, 0, slices.index, updates, *reduction)
                           : indexCopy(slices.x, 0, slices.index, updates),
                 node[0].shape());
}

/// TensorScatter: writes each sequence's new tokens into its cache, from a position of its own.
Value scatterIntoCache(const Node& node) {
  const int axis = node.axis(-2);
  require(axis > 0, "its axis cannot be that of the batch");
  const int rank = node.rank(0);
  Value position = along(node.builder.iota(extentsBetween(node[1], axis, axis + 1)[0]), axis, rank);
  if (node.has(2)) position = position + along(node[2], 0, rank);
  if (node.text("mode", "linear") == "circular") position = position % node.shape(0)[axis];
  return scatter(node[0], axis, broadcast(position, node.shape(1)), node[1]);
}

Value reverseSequences(const Node& node) {
  const int rank = node.rank(0);
  const int time_axis = axisOf(node.integer("time_axis", 0), rank);
  const int batch_axis = axisOf(node.integer("batch_axis", 1), rank);
  const Value time = along(node.builder.iota(node.shape(0)[time_axis]), time_axis, rank);
  const Value length = along(node[1], batch_axis, rank);
  const Value source = where(time < length, length - 1 - time, time);
  return gather(node[0], time_axis, broadcast(source, node.shape(0)));
}

}  // namespace

void addIndexedOps(OpTable& ops) {
  ops["Gather"] = gatherAxis;
  ops["GatherElements"] = [](const Node& node) {
    return gather(node[0], node.axis(0), wrapped(node, node[1], node[0].shape()[node.axis(0)]));
  };
  ops["GatherND"] = [](const Node& node) {
    const Slices slices(node, axisOf(node.integer("batch_dims", 0), node[0].rank()));
    return reshape(indexSelect(slices.x, 0, slices.index), slices.shape);
  };
  ops["ReverseSequence"] = reverseSequences;
  // It is the name of ScatterElements before opset 11.
  ops["Scatter"] = scatterElements;
  ops["ScatterElements"] = scatterElements;
  ops["ScatterND"] = scatterSlices;
  ops["TensorScatter"] = scatterIntoCache;
}

}  // namespace fusewright::onnx
