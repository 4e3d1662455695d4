// Rewrites of a graph before it is imported. Each finds a product that exporters spell in several
// nodes, and makes it one node again.
#pragma once

#include "onnx/source.h"

namespace fusewright::onnx {

/// Quantizers spell a product of integers as a float Conv, MatMul or Gemm of two DequantizeLinear
/// nodes. This makes the product read the integers. It may leave those two nodes dead.
void joinQuantizedProducts(SourceGraph& graph);

/// Exporters spell a linear layer as a MatMul and an Add, since Gemm takes only matrices. This
/// makes one Gemm of the two again, so that the bias is added before the product is rounded.
void foldBiases(SourceGraph& graph);

}  // namespace fusewright::onnx
