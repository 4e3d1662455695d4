// Emits the elementwise ops other than casts, by the rules in docs/numbers.md.
#pragma once

#include "cpu/code.h"
#include "ir/op_table.h"

namespace fusewright::cpu {

/// `dtype` is that of the first operand.
Vector elementwise(Op op, DType dtype, llvm::ArrayRef<Vector> operands);

}  // namespace fusewright::cpu
