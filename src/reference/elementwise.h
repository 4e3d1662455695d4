// Evaluates Elementwise nodes on whole tensors.
#pragma once

#include "fusewright/tensor.h"
#include "ir/op_table.h"
#include "llvm/ADT/ArrayRef.h"

namespace fusewright {

/// Each operand has the shape of `result`, or rank 0.
void evaluateElementwise(Op op, llvm::ArrayRef<Tensor> operands, const Tensor& result);

}  // namespace fusewright
