// Ops that place elements without computing on them. Each fills `result`.
#pragma once

#include "fusewright/tensor.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLFunctionalExtras.h"

namespace fusewright {

/// `before` may be negative, and `value` has rank 0.
void evaluatePad(const Tensor& x, int axis, int64_t before, const Tensor& value,
                 const Tensor& result);

void evaluateCat(llvm::ArrayRef<Tensor> pieces, int axis, const Tensor& result);

/// Returns whether every index was in range. One that is not gives 0.
bool evaluateGather(const Tensor& x, int axis, const Tensor& index, const Tensor& result);
/// Writes into x, and returns whether every index was in range. One that is not writes nothing.
bool evaluateScatter(const Tensor& x, int axis, const Tensor& index, const Tensor& source);
/// The same, but `write` is called with the addresses of an element of x and one of the source.
bool evaluateScatter(const Tensor& x, int axis, const Tensor& index, const Tensor& source,
                     llvm::function_ref<void(void*, const void*)> write);

/// Returns whether the condition held everywhere. An element where it does not is 0.
bool evaluateCheck(const Tensor& x, const Tensor& condition, const Tensor& result);

}  // namespace fusewright
