// Emits the transcendental functions, for f32 and f64. docs/numbers.md has their error bounds.
#pragma once

#include "cpu/code.h"
#include "ir/op_table.h"

namespace fusewright::cpu {

/// The functions that neural networks use are inline polynomials in f32, and the others go to
/// libraryFunction. A lane's result does not depend on the other lanes, or on their number.
Vector function(Op op, llvm::ArrayRef<Vector> operands);

/// Calls SLEEF or, where that has no accurate answer, the C library.
Vector libraryFunction(Op op, llvm::ArrayRef<Vector> operands);

}  // namespace fusewright::cpu
