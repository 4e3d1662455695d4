// A rewrite of a model before it is imported.
#pragma once

#include "onnx/source.h"

namespace fusewright::onnx {

/// Exporters spell a linear layer as a MatMul and an Add, since Gemm takes only matrices. This
/// makes one Gemm of the two again, so that the bias is added before the product is rounded.
void foldBiases(Source& source);

}  // namespace fusewright::onnx
