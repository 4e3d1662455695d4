// Ops on quantized tensors. Products multiply the integers themselves. Each other op is its float
// namesake between a DequantizeLinear and a QuantizeLinear, and so one kernel.
#include "fusewright/integer_products.h"
#include "onnx/node_writer.h"
#include "onnx/quantization.h"
#include "onnx/tensors.h"

namespace fusewright::onnx {
namespace {

/// A parameter of one element has rank 0 here, so that it adds no axis to a product of two vectors.
Value asScalarIfSingle(const Value& parameter) {
  return productOf(parameter.shape()) == 1 ? reshape(parameter, {}) : parameter;
}

/// The quantized tensor that is the input `first`, followed by its scale and its zero point.
Quantized quantizedAt(const Node& node, size_t first) {
  return {node[first], widened(node[first + 1]), node.optional(first + 2)};
}

/// A list of parameters for the first operand of a matmul has one for each row.
Value forRows(const Value& parameter, const Value& matrix) {
  return parameter.rank() == 1 && matrix.rank() > 1 ? unsqueeze(parameter, 1) : parameter;
}

Quantized withRowParameters(Quantized a) {
  a.scale = forRows(a.scale, a.integers);
  if (a.zero) a.zero = forRows(*a.zero, a.integers);
  return a;
}

/// Quantizes y with the scale that is the input `scale`, and the zero point after it.
Value requantized(const Node& node, const Value& y, size_t scale) {
  const Value steps = y / reshape(widened(node[scale]), {});
  const Value zero = reshape(node[scale + 1], {});
  if (!isInteger(zero.dtype())) return saturatingCast(steps + widened(zero), zero.dtype());
  return saturated(round(steps) + cast(zero, DType::F32), zero.dtype());
}

Value withBias(const Value& y, const OptionalValue& bias) {
  return bias ? y + widened(*bias) : y;
}

/// The convolution of the node's first input, in i32.
Value convolveIntegers(const Node& node, size_t filters_input, const OptionalValue& x_zero,
                       const OptionalValue& filters_zero) {
  const Value filters = node.filters(filters_input);
  const ConvolutionInput input =
      convolutionInput(node, node[0], filters, x_zero ? reshape(*x_zero, {}) : Value(0));
  return integerConvolution(input.x, filters, x_zero, filters_zero, input.strides, input.padding,
                            input.dilations, input.groups);
}

/// The first six inputs are those of QLinearConv. `bias` is added to the integers.
Value scaledConvolution(const Node& node, const OptionalValue& bias) {
  const int rank = node.rank(0);
  Value sums = convolveIntegers(node, 3, node.optional(2), node.optional(5));
  if (bias) sums = sums + along(*bias, 1, rank);
  return cast(sums, DType::F32) *
         (reshape(widened(node[1]), {}) * along(widened(node[4]), 1, rank));
}

/// The first six inputs are those of QLinearMatMul. `bias` is added to the integers.
Value scaledGemm(const Node& node, const OptionalValue& bias) {
  const auto operand = [&](size_t input, const char* flag) {
    return node.flag(flag) ? transpose(node[input], -2, -1) : node[input];
  };
  Value sums =
      integerMatmul(operand(0, "transA"), operand(3, "transB"), node.optional(2), node.optional(5));
  if (bias) sums = sums + *bias;
  return cast(sums, DType::F32) *
         asScalarIfSingle(widened(node[1]) * widened(node[4]) * node.real("alpha", 1));
}

/// The node's attributes that the float op has too.
Attributes floatAttributes(const Node& node) {
  Attributes attributes = node.source.attributes;
  attributes.erase("channels_last");
  return attributes;
}

std::string writeDequantized(NodeWriter& writer, size_t first) {
  return writer.op("DequantizeLinear",
                   {writer.input(first), writer.input(first + 1), writer.input(first + 2)});
}

/// Ends the expansion with a QuantizeLinear. Without a zero point it has the type of `like`.
Nodes finishQuantized(const Node& node, NodeWriter& writer, const std::string& y, size_t scale,
                      size_t like) {
  const std::string zero = node.has(scale + 1)
                               ? writer.input(scale + 1)
                               : writer.constant(zeros(node.item(like).dtype(), {}));
  return writer.finish({writer.op("QuantizeLinear", {y, writer.input(scale), zero})});
}

/// The expansion of an op whose inputs are quantized operands, and then the result's parameters.
std::optional<Nodes> expandQuantized(const Node& node, const std::string& op, size_t operands) {
  NodeWriter writer(node.source);
  Names inputs;
  while (inputs.size() < operands) inputs.push_back(writeDequantized(writer, 3 * inputs.size()));
  const auto turned = [&](const std::string& x, bool to_first) {
    if (!node.flag("channels_last")) return x;
    require(node.rank(0) > 2, "its input needs a spatial axis");
    const Axes axes = axesBetween(0, node.rank(0));
    Integers order(axes.begin(), axes.end());
    std::rotate(order.begin() + 1, to_first ? order.end() - 1 : order.begin() + 2, order.end());
    return writer.op("Transpose", {x}, {{"perm", order}});
  };
  inputs[0] = turned(inputs[0], /*to_first=*/true);
  // QLinearSoftmax says which opset's Softmax it is.
  const Names y = writer.add({.op = op,
                              .opset = node.integer("opset", newest_opset),
                              .inputs = inputs,
                              .attributes = floatAttributes(node)},
                             1);
  return finishQuantized(node, writer, turned(y[0], /*to_first=*/false), 3 * operands, 0);
}

std::optional<Nodes> expandQuantizedConcat(const Node& node) {
  NodeWriter writer(node.source);
  Names pieces;
  for (size_t first = 2; first < node.inputCount(); first += 3)
    pieces.push_back(writeDequantized(writer, first));
  return finishQuantized(node, writer, writer.op("Concat", pieces, floatAttributes(node)), 0, 2);
}

std::optional<Nodes> expandQuantizedWhere(const Node& node) {
  NodeWriter writer(node.source);
  const Names inputs{writer.input(0), writeDequantized(writer, 1), writeDequantized(writer, 4)};
  return finishQuantized(node, writer, writer.op("Where", inputs), 7, 1);
}

/// The first `count` integers of `bits` bits in each row of bytes, of which the lowest bits come
/// first.
Value unpacked(const Node& node, const Value& bytes, int64_t bits, const Extent& count) {
  require(bytes.dtype() == DType::U8, "its packed integers must be of type uint8");
  require(bits == 2 || bits == 4 || bits == 8, "it takes integers of 2, 4 or 8 bits");
  if (bits == 8) return narrow(bytes, -1, 0, count);
  const Value shifts = cast(node.builder.iota(8 / bits) * bits, DType::U8);
  return narrow(flatten((unsqueeze(bytes, -1) >> shifts) & ((1 << bits) - 1), -2), -1, 0, count);
}

/// MatMulNBits. The weights stay packed in memory, and each call converts them.
Value multiplyByBlocks(const Node& node) {
  node.allowOnly({"K", "N", "bits", "block_size", "accuracy_level", "weight_prepacked"}, 6);
  if (node.flag("weight_prepacked")) throwUnsupported("a weight that is packed for one processor");
  if (node.has(4)) throwUnsupported("its input g_idx");
  const Extent depth = node.required<int64_t>("K");
  const Extent columns = node.required<int64_t>("N");
  const int64_t bits = node.integer("bits", 4);
  const auto block = node.required<int64_t>("block_size");
  require(block > 0, "its block size must be positive");
  const Extent blocks = (depth + block - 1) / block;
  const Value integers = unpacked(node, reshape(node[1], {columns, blocks, -1}), bits, block);

  Value zero = int64_t{1} << (bits - 1);
  if (node.has(3)) {
    const Value given = reshape(node[3], {columns, -1});
    zero = unsqueeze(
        cast(given.dtype() == DType::U8 ? unpacked(node, given, bits, blocks) : given, DType::F32),
        2);
  }
  const Value scales = reshape(widened(node[2]), {columns, blocks, 1});
  const Value weights = cast((cast(integers, DType::F32) - zero) * scales, node[0].dtype());
  return matmul(node[0], transpose(narrow(flatten(weights, 1), 1, 0, depth), 0, 1),
                node.optional(5));
}

/// GatherBlockQuantized, which gathers first and so converts only what it has picked.
Value gatherBlocks(const Node& node) {
  node.allowOnly({"bits", "block_size", "gather_axis", "quantize_axis"}, 4);
  const int rank = node.rank(0);
  require(node.rank(2) == rank, "its scales need the axes of its table");
  const int gathered = axisOf(node.integer("gather_axis", 0), rank);
  const int quantized = axisOf(node.integer("quantize_axis", 1), rank);
  const int64_t block = node.integer("block_size", 128);
  const int64_t bits = node.integer("bits", 4);
  if (!isInteger(node[0].dtype()) || block <= 0)
    throwUnsupported("a table of floats, or one without blocks,");
  // Elements of uint8 have several integers each, and a zero point in the middle of their range.
  const bool is_packed = node.item(0).narrow_type == 0;
  require(!is_packed || (quantized == rank - 1 && bits > 0),
          "a table of uint8 must have its blocks along its last axis");
  const Value integers =
      is_packed ? unpacked(node, node[0], bits, node.shape(0).back() * 8 / bits) : node[0];
  const auto spread = [&](const Value& parameter) {
    return indexSelect(parameter, quantized,
                       floorDivide(node.builder.iota(integers.shape()[quantized]), block));
  };
  Value zero = is_packed ? int64_t{1} << (bits - 1) : 0;
  if (node.has(3))
    zero = cast(spread(is_packed ? unpacked(node, node[3], bits, node.shape(2).back()) : node[3]),
                DType::F32);
  const Value table =
      cast((cast(integers, DType::F32) - zero) * widened(spread(node[2])), node[2].dtype());

  // An index that is out of range gives zeros.
  const Extent length = table.shape()[gathered];
  const Value given = flatten(cast(node[1], DType::I64));
  const Value index = where(given < 0, given + length, given);
  const Value is_inside = (index >= 0) & (index < length);
  const Value picked = indexSelect(table, gathered, where(is_inside, index, 0));
  const Shape shape = joined(extentsBetween(table, 0, gathered), node.shape(1));
  return reshape(where(along(is_inside, gathered, rank), picked, 0),
                 joined(shape, extentsBetween(table, gathered + 1, rank)));
}

void addProducts(OpTable& ops) {
  ops["ConvInteger"] = [](const Node& node) {
    return convolveIntegers(node, 1, node.optional(2), node.optional(3));
  };
  ops["MatMulInteger"] = [](const Node& node) {
    const OptionalValue a_zero =
        node.has(2) ? OptionalValue(forRows(node[2], node[0])) : std::nullopt;
    return integerMatmul(node[0], node[1], a_zero, node.optional(3));
  };
  ops["QLinearConv"] = [](const Node& node) {
    return requantized(node, scaledConvolution(node, node.optional(8)), 6);
  };
  ops["QLinearMatMul"] = [](const Node& node) {
    return requantized(
        node, quantizedMatmul(withRowParameters(quantizedAt(node, 0)), quantizedAt(node, 3)), 6);
  };
  ops["com.microsoft.DynamicQuantizeMatMul"] = [](const Node& node) {
    return withBias(quantizedMatmul(quantizeDynamically(node[0]), quantizedAt(node, 1)),
                    node.optional(4));
  };
  ops["com.microsoft.MatMulIntegerToFloat"] = [](const Node& node) {
    const Quantized a = withRowParameters({node[0], widened(node[2]), node.optional(4)});
    const Value y = quantizedMatmul(a, {node[1], widened(node[3]), node.optional(5)});
    return cast(withBias(y, node.optional(6)), node[2].dtype());
  };
  ops["com.microsoft.MatMulNBits"] = multiplyByBlocks;
  ops["com.microsoft.QGemm"] = [](const Node& node) {
    const Value y = scaledGemm(node, node.optional(6));
    return node.has(7) ? requantized(node, y, 7) : y;
  };
}

}  // namespace

Value quantizedMatmul(const Quantized& a, const Quantized& b) {
  const auto centred = [](const Quantized& x) {
    return widened(x.integers) - widened(x.zero.value_or(0.0));
  };
  const bool has_integers = isInteger(a.integers.dtype()) && isInteger(b.integers.dtype());
  const Value sums = has_integers
                         ? integerMatmul(a.integers, b.integers, a.zero, b.zero)
                         : matmul(cast(centred(a), DType::F32), cast(centred(b), DType::F32));
  return cast(sums, DType::F32) * asScalarIfSingle(a.scale * b.scale);
}

Results dequantizedConvolution(const Node& node) {
  const Value y = scaledConvolution(node, std::nullopt);
  return node.has(6) ? y + along(node[6], 1, y.rank()) : y;
}

Results dequantizedGemm(const Node& node) {
  const Value y = scaledGemm(node, std::nullopt);
  return node.has(6) ? y + node[6] * node.real("beta", 1) : y;
}

void addQuantizedOps(OpTables& ops) {
  addProducts(ops.values);
  ops.values["com.microsoft.GatherBlockQuantized"] = gatherBlocks;
  const std::map<std::string, size_t> operand_counts{
      {"Add", 2},     {"AveragePool", 1}, {"GlobalAveragePool", 1}, {"LeakyRelu", 1}, {"Mul", 2},
      {"Sigmoid", 1}, {"Softmax", 1}};
  for (const auto& entry : operand_counts) {
    ops.expansions["com.microsoft.QLinear" + entry.first] = [entry](const Node& node) {
      return expandQuantized(node, entry.first, entry.second);
    };
  }
  ops.expansions["com.microsoft.QLinearConcat"] = expandQuantizedConcat;
  ops.expansions["com.microsoft.QLinearWhere"] = expandQuantizedWhere;
}

}  // namespace fusewright::onnx
