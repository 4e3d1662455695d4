// What the backward passes of pooling and resizing share. An input element is owed the gradients of
// a few neighbouring outputs, which are its *taps*.
#pragma once

#include "llvm/ADT/STLFunctionalExtras.h"
#include "ops/graph_builder.h"

namespace fusewright {

/// The gradient in the dtype that it is added in. Throws unless it is a float.
Value widenedGradient(std::string_view op, const Value& grad);

/// Repeats each element `factor` times along the axis, by a view.
Value repeatedAlong(const Value& x, int axis, const Extent& factor);

/// Sums `term` of the operands over their last `rank` axes, which they all have in full. A few taps
/// are unrolled, so that the sum fuses as any elementwise op does.
Value sumOverLastAxes(llvm::ArrayRef<Value> operands, int rank,
                      llvm::function_ref<Value(llvm::ArrayRef<Value>)> term);

/// Along the axis, element i of the result is the sum over t of `weights[i, t]` times element
/// `positions[i, t]` of `grad`. A tap without weight adds nothing, even if it is not finite.
Value weightedTaps(const Value& grad, int axis, const Value& positions, const Value& weights);

}  // namespace fusewright
