// The inexact functions, for f32 and f64. docs/numbers.md has their error bounds.
#pragma once

#include "cpu/code.h"
#include "ir/op_table.h"

namespace fusewright::cpu {

/// Inline for those that networks use in f32, and otherwise by libraryFunction. A lane's result
/// does not depend on the other lanes, or on their number.
Vector function(Op op, llvm::ArrayRef<Vector> operands);

/// From SLEEF or, where that has no accurate answer, from the C library.
Vector libraryFunction(Op op, llvm::ArrayRef<Vector> operands);

}  // namespace fusewright::cpu
