// Linear quantization, for a tensor, along an axis, or in blocks.
#include <cmath>
#include <limits>

#include "onnx/ops.h"
#include "onnx/quantization.h"
#include "onnx/tensors.h"
#include "onnx/unsigned_ops.h"

namespace fusewright::onnx {
namespace {

/// A scale or a zero point, so that it broadcasts to the first input.
Value alignedParameter(const Node& node, size_t input) {
  const Value x = node[0];
  const Value parameter = node[input];
  const int64_t block = node.integer("block_size", 0);
  if (block <= 0)
    return productOf(parameter.shape()) == 1 ? reshape(parameter, {})
                                             : along(parameter, node.axis(1), x.rank());
  const int axis = node.axis(1);
  return indexSelect(parameter, axis, floorDivide(node.builder.iota(x.shape()[axis]), block));
}

/// The ONNX type of QuantizeLinear's result if that is a narrow one, or else 0.
int64_t narrowTypeOfQuantized(const Node& node) {
  if (node.has(2)) return node.item(2).narrow_type;
  const int64_t named = node.integer("output_dtype", 0);
  return findNarrowType(named) ? named : 0;
}

Value quantize(const Node& node) {
  const int64_t precision = node.integer("precision", 0);
  const DType divided = precision != 0 ? dtypeFor(precision) : node[1].dtype();
  const Value scaled = widened(cast(node[0], divided) / cast(alignedParameter(node, 1), divided));
  const Value zero = node.has(2) ? cast(alignedParameter(node, 2), DType::F32) : Value(0.0);
  if (const std::optional<NarrowType> narrow = findNarrowType(narrowTypeOfQuantized(node)))
    return cast(clamp(round(scaled) + zero, narrow->least, narrow->greatest), narrow->holder);

  const int64_t named = node.integer("output_dtype", 0);
  DType dtype = DType::U8;
  if (node.has(2)) {
    dtype = node[2].dtype();
  } else if (named != 0) {
    dtype = dtypeFor(named);
  }
  if (isInteger(dtype) && elementBytes(dtype) <= 2) return saturated(round(scaled) + zero, dtype);
  return node.flag("saturate", true) ? saturatingCast(scaled + zero, dtype)
                                     : cast(scaled + zero, dtype);
}

Value dequantize(const Node& node) {
  const int64_t named = node.integer("output_dtype", 0);
  const Value zero = node.has(2) ? cast(alignedParameter(node, 2), DType::F32) : Value(0.0);
  return cast((cast(node[0], DType::F32) - zero) * widened(alignedParameter(node, 1)),
              named != 0 ? dtypeFor(named) : node[1].dtype());
}

bool isOp(const Node& node, const std::string& name) {
  return node.source.op == name || node.source.op == "com.microsoft." + name;
}

}  // namespace

Quantized quantizeDynamically(const Value& x) {
  // The range includes 0, even if x is empty.
  const Value elements = productOf(x.shape()) == 0 ? pad(flatten(x), 0, 0, 1) : x;
  const Value low = minimum(amin(elements), 0.0);
  const Value range = maximum(amax(elements), 0.0) - low;
  const Value scale = where(range == 0, 1.0, range / 255);
  const Value zero = round(clamp(-low / scale, 0, 255));
  return {saturated(round(x / scale) + zero, DType::U8), scale, cast(zero, DType::U8)};
}

int64_t narrowTypeOfResults(const Node& node) {
  if (isOp(node, "QuantizeLinear")) return narrowTypeOfQuantized(node);
  if (const std::optional<int64_t> type = typeOfUnsignedOp(node)) return *type;
  for (size_t input = 0; input < node.inputCount(); ++input) {
    const int64_t type = node.has(input) ? node.item(input).narrow_type : 0;
    if (type == 0) continue;
    if (input == 0 && onlyMovesElements(node.source.op)) return type;
    // The result of a power has the type of its base.
    if (input == 1 && isOp(node, "Pow")) continue;
    if (!isOp(node, "DequantizeLinear") && !isOp(node, "GatherBlockQuantized") &&
        !isOp(node, "Cast"))
      throwUnsupported("an input of the type " + nameOfType(type));
  }
  return 0;
}

Value endOfRange(DType dtype, bool is_smallest) {
  if (!isInteger(dtype)) return is_smallest ? -HUGE_VAL : HUGE_VAL;
  if (dtype == DType::U8) return is_smallest ? 0 : 255;
  const int64_t largest = std::numeric_limits<int64_t>::max() >> (64 - 8 * elementBytes(dtype));
  return is_smallest ? -largest - 1 : largest;
}

Value saturated(const Value& x, DType dtype) {
  const Value smallest = endOfRange(dtype, /*is_smallest=*/true);
  const Value largest = endOfRange(dtype, /*is_smallest=*/false);
  return cast(clamp(x, smallest, largest), dtype);
}

void addQuantizationOps(OpTable& ops) {
  ops["DequantizeLinear"] = ops["com.microsoft.DequantizeLinear"] = dequantize;
  ops["DynamicQuantizeLinear"] = [](const Node& node) {
    const Quantized x = quantizeDynamically(node[0]);
    return std::vector{x.integers, x.scale, *x.zero};
  };
  ops["QuantizeLinear"] = ops["com.microsoft.QuantizeLinear"] = quantize;
}

}  // namespace fusewright::onnx
