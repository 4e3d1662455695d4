// PyTorch's rules for the dtype and the shape of an elementwise result.
#pragma once

#include "llvm/ADT/SmallVector.h"
#include "ops/graph_builder.h"

namespace fusewright {

using ValueList = llvm::SmallVector<Value, 3>;

bool allHostScalars(llvm::ArrayRef<Value> operands);

/// Tensors with axes decide, then those of rank 0, then host scalars; but a higher category always
/// wins. `on_host` says that the result is a host scalar, whose floats are f64 and not f32.
DType promotedType(llvm::ArrayRef<Value> operands, bool on_host);

/// Converts an operand of arithmetic that gives `result` to the dtype which that is computed in.
/// A tensor is rounded to `result` on the way, and a host scalar is not.
Value widenOperand(GraphBuilder& builder, const Value& operand, DType result);

/// Gives every operand that has axes the shape of the result.
void broadcastTogether(ValueList& operands);

/// Throws for constant extents that cannot broadcast, while the operands are still the user's own.
void checkShapesFit(llvm::ArrayRef<Value> operands);

}  // namespace fusewright
