// PyTorch's rules for the dtype and the shape of an elementwise result.
#pragma once

#include "llvm/ADT/SmallVector.h"
#include "ops/graph_builder.h"

namespace fusewright {

using ValueList = llvm::SmallVector<Value, 3>;

bool allHostScalars(llvm::ArrayRef<Value> operands);

/// The dtype that the operands promote to. The highest category wins. Within it, tensors with axes
/// decide, or else those of rank 0, or else host scalars. `on_host` says that the result is a host
/// scalar, whose floats are f64 and not f32.
DType promotedType(llvm::ArrayRef<Value> operands, bool on_host);

/// Converts an operand of arithmetic that gives `result` to the dtype which that is computed in.
/// A tensor is rounded to `result` on the way, and a host scalar is not.
Value widenOperand(GraphBuilder& builder, const Value& operand, DType result);

/// Gives every operand that has axes the shape of the result.
void broadcastTogether(ValueList& operands);

/// Throws if constant extents of the operands cannot broadcast. Call it before converting them, so
/// that the error has the user's names.
void checkShapesFit(llvm::ArrayRef<Value> operands);

}  // namespace fusewright
