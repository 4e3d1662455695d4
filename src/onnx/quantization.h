// What the ops on quantized tensors share.
#pragma once

#include "onnx/node.h"

namespace fusewright::onnx {

/// It stands for (integers - zero) * scale. Both parameters broadcast to the integers.
struct Quantized {
  Value integers;
  Value scale;
  OptionalValue zero;
};

/// DynamicQuantizeLinear: u8, with the scale and the zero point that just cover x and 0.
Quantized quantizeDynamically(const Value& x);

/// The matmul of the two, in f32. The integers are multiplied and summed exactly. The parameters
/// may vary with the rows of `a` and with the columns of `b`.
Value quantizedMatmul(const Quantized& a, const Quantized& b);

/// A Conv, and a Gemm or a MatMul, of operands that DequantizeLinear would give. The inputs are the
/// integers, the scale and the zero point of each operand, and then the float bias.
Results dequantizedConvolution(const Node& node);
Results dequantizedGemm(const Node& node);

/// The ONNX type of the node's results if that is a NarrowType, or else 0. Throws if the op cannot
/// take the narrow type of one of its inputs.
int64_t narrowTypeOfResults(const Node& node);

}  // namespace fusewright::onnx
