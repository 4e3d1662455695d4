// Ops that make values from positions.
#include <cmath>

#include "onnx/ops.h"
#include "onnx/tensors.h"

namespace fusewright::onnx {
namespace {

Value constantOfShape(const Node& node) {
  const std::optional<Tensor> value = node.find<Tensor>("value");
  if (!value) return node.builder.full(node.extents(0), 0, DType::F32);
  require(value->numel() == 1, "its value must be one number");
  const Value literal =
      isInteger(value->dtype()) ? Value(integersOf(*value)[0]) : Value(realsOf(*value)[0]);
  return node.builder.full(node.extents(0), literal, value->dtype());
}

Extent oneExtent(const Node& node, size_t input) {
  const Shape extents = node.extents(input);
  require(extents.size() == 1, "an input must be one number");
  return extents[0];
}

Value range(const Node& node) {
  const DType dtype = node[0].dtype();
  if (isInteger(dtype))
    return cast(
        node.builder.arange(oneExtent(node, 0), oneExtent(node, 1), fixed(oneExtent(node, 2))),
        dtype);
  const double count = std::ceil((node.real(1) - node.real(0)) / node.real(2));
  require(count < 0x1p48, "its range is too long");
  const Value steps =
      cast(node.builder.iota(static_cast<int64_t>(std::max(count, 0.0))), DType::F64);
  return cast(steps * node.real(2) + node.real(0), dtype);
}

/// For each element of the first input's matrices: its column minus its row.
Value diagonals(const Node& node) {
  const Shape sides = extentsBetween(node[0], node[0].rank() - 2, node[0].rank());
  return node.builder.iota(sides[1]) - unsqueeze(node.builder.iota(sides[0]), 1);
}

Value triangle(const Node& node) {
  const Value edge = node.optional(1).value_or(0);
  const Value is_kept =
      node.flag("upper", true) ? diagonals(node) >= edge : diagonals(node) <= edge;
  return where(is_kept, node[0], node.builder.full({}, 0, node[0].dtype()));
}

Value eye(const Node& node) {
  const std::optional<int64_t> type = node.find<int64_t>("dtype");
  return cast(diagonals(node) == node.integer("k", 0), type ? dtypeFor(*type) : node[0].dtype());
}

Value oneHot(const Node& node) {
  const int rank = node[0].rank() + 1;
  const int axis = axisOf(node.integer("axis", -1), rank);
  const Extent depth = oneExtent(node, 1);
  const Value index = unsqueeze(cast(node[0], DType::I64), axis);
  const Value is_hot =
      where(index < 0, index + depth, index) == along(node.builder.iota(depth), axis, rank);
  return where(is_hot, select(node[2], 0, 1), select(node[2], 0, 0));
}

}  // namespace

void addSourceOps(OpTable& ops) {
  ops["ConstantOfShape"] = constantOfShape;
  ops["EyeLike"] = eye;
  ops["OneHot"] = oneHot;
  ops["Range"] = range;
  ops["Trilu"] = triangle;
}

}  // namespace fusewright::onnx
