// Ops that make values from positions.
#include "onnx/node_writer.h"
#include "onnx/ops.h"
#include "onnx/tensors.h"

namespace fusewright::onnx {
namespace {

Value constantOfShape(const Node& node) {
  const std::optional<Constant> value = node.find<Constant>("value");
  if (!value) return node.builder.full(node.extents(0), 0, DType::F32);
  require(value->numel() == 1, "its value must be one number");
  const Tensor number = value->elements();
  const Value literal =
      isInteger(number.dtype()) ? Value(integersOf(number)[0]) : Value(realsOf(number)[0]);
  return node.builder.full(node.extents(0), literal, value->dtype());
}

Value integerRange(const Node& node) {
  const Extent start = node.extent(0);
  const Extent limit = node.extent(1);
  return cast(node.builder.arange(start, limit, fixed(node.extent(2))), node.item(0).dtype());
}

Value floatRangeLength(const Node& node) {
  const auto wide = [&](size_t input) { return cast(reshape(node[input], {}), DType::F64); };
  return cast(maximum(ceil((wide(1) - wide(0)) / wide(2)), 0), DType::I64);
}

/// The inputs are the start, the step and the length.
Value floatRange(const Node& node) {
  const auto wide = [&](size_t input) { return cast(reshape(node[input], {}), DType::F64); };
  const Value steps = cast(node.builder.iota(node.extent(2)), DType::F64);
  return cast(steps * wide(1) + wide(0), node.item(0).dtype());
}

/// Only the length of a range of floats must be known while importing.
std::optional<Nodes> expandFloatRange(const Node& node) {
  if (isInteger(node.item(0).dtype())) return std::nullopt;
  NodeWriter writer(node.source);
  const std::string length = writer.step<floatRangeLength>(node.source.inputs);
  return writer.finish({writer.step<floatRange>({writer.input(0), writer.input(2), length})});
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
  const Extent depth = node.extent(1);
  const Value index = unsqueeze(cast(node[0], DType::I64), axis);
  // Before opset 11, a negative index is out of range and does not count from the end.
  const Value position = node.opset < 11 ? index : where(index < 0, index + depth, index);
  const Value is_hot = position == along(node.builder.iota(depth), axis, rank);
  return where(is_hot, select(node[2], 0, 1), select(node[2], 0, 0));
}

}  // namespace

void addSourceOps(OpTables& ops) {
  ops.values["ConstantOfShape"] = constantOfShape;
  ops.values["EyeLike"] = eye;
  ops.values["OneHot"] = oneHot;
  ops.values["Range"] = integerRange;
  ops.expansions["Range"] = expandFloatRange;
  ops.values["Trilu"] = triangle;
}

}  // namespace fusewright::onnx
