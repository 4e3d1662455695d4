// NonZero and Compress, whose results have as many elements as the data selects. One fusion counts
// those. The count then becomes a named size, and the next fusion finds them.
#include "fusewright/sorting.h"
#include "onnx/node_writer.h"

namespace fusewright::onnx {
namespace {

/// Gives the number of elements that are not 0 up to each row-major position, and their total.
std::vector<Value> countNonZero(const Node& node) {
  const Value is_set =
      cast(reshape(cast(node[0], DType::Bool), {productOf(node.shape(0))}), DType::I64);
  return {cumsum(is_set, 0), sum(is_set)};
}

/// The inputs are the results of countNonZero. Element k is where the count first exceeds k.
Value positionsOfNonZero(const Node& node) {
  const Value ranks = node.builder.iota(node.extent(1));
  return ranks.shape()[0] == 0 ? ranks : searchsorted(node[0], ranks, /*right=*/true);
}

std::string writePositions(NodeWriter& writer, const std::string& mask) {
  return writer.step<positionsOfNonZero>(writer.steps<countNonZero>({mask}, 2));
}

/// The inputs are row-major positions, and the shape that they lie in.
Value coordinatesOf(const Node& node) {
  const Shape shape = node.extents(1);
  Value position = node[0];
  if (shape.empty() || position.shape()[0] == 0)
    return node.builder.full({std::ssize(shape), position.shape()[0]}, 0, DType::I64);
  std::vector<Value> coordinates;
  for (size_t axis = shape.size() - 1; axis > 0; --axis) {
    coordinates.push_back(position % shape[axis]);
    position = floorDivide(position, shape[axis]);
  }
  coordinates.push_back(position);
  std::ranges::reverse(coordinates);
  return stack(coordinates);
}

std::optional<Nodes> expandNonZero(const Node& node) {
  NodeWriter writer(node.source);
  const std::string shape = writer.op("Shape", {writer.input(0)});
  return writer.finish(
      {writer.step<coordinatesOf>({writePositions(writer, writer.input(0)), shape})});
}

Value pickAlongAxis(const Node& node) {
  if (node.find<int64_t>("axis")) return indexSelect(node[0], node.axis(0), node[1]);
  return indexSelect(reshape(node[0], {productOf(node.shape(0))}), 0, node[1]);
}

std::optional<Nodes> expandCompress(const Node& node) {
  require(node.rank(1) == 1, "its condition needs one axis");
  NodeWriter writer(node.source);
  return writer.finish(
      {writer.step<pickAlongAxis>({writer.input(0), writePositions(writer, writer.input(1))})});
}

}  // namespace

void addSelectionOps(Expansions& ops) {
  ops["Compress"] = expandCompress;
  ops["NonZero"] = expandNonZero;
}

}  // namespace fusewright::onnx
