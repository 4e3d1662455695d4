// Emits the transcendental functions, for f32 and f64. docs/numbers.md has their error bounds.
#pragma once

#include "cpu/code.h"
#include "ir/op_table.h"

namespace fusewright::cpu {

/// The functions that neural networks use are inline polynomials in f32, and the others go to
/// libraryFunction. A lane's result does not depend on the other lanes, or on their number.
Vector function(Op op, llvm::ArrayRef<Vector> operands);

/// a * b + c, which is fused only on a chip that has the instruction.
inline Vector multiplyAdd(const Vector& a, const Vector& b, const Vector& c) {
  return a.code().target().has_fma ? fma(a, b, c) : a * b + c;
}

/// e^x in f32, for an x that is at most 0 or is NaN. It is exactly 1 at 0, and takes fewer
/// instructions than Op::FastExp2. Results below 2^-126.5 become zero.
Vector softmaxExponential(const Vector& x);

/// Calls SLEEF or, where that has no accurate answer, the C library.
Vector libraryFunction(Op op, llvm::ArrayRef<Vector> operands);

}  // namespace fusewright::cpu
