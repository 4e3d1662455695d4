// Evaluates Matmul, Convolution, Scores and Attention nodes, with sums in f64.
#pragma once

#include "fusewright/tensor.h"
#include "ir/graph.h"
#include "llvm/ADT/ArrayRef.h"

namespace fusewright {

/// `result` is dense and row-major.
void evaluateProduct(const Node& node, llvm::ArrayRef<Tensor> operands, const Tensor& result);
void evaluateAttention(const Node& node, llvm::ArrayRef<Tensor> operands, const Tensor& result);

}  // namespace fusewright
