// Views as changes of strides. Nothing here reads a tensor's data, which may be on any device.
#pragma once

#include <optional>

#include "fusewright/tensor.h"
#include "ir/binding.h"
#include "ir/graph.h"

namespace fusewright {

/// The value of the view node `id`, whose operand is `x`. It is empty for a reshape that no strides
/// can express.
std::optional<Tensor> stridedView(const Graph& graph, const Binding& binding, NodeId id,
                                  const Tensor& x);

/// An output of kind View, given the argument for `output.input`. Throws UserError if a reshape
/// on the way would have to copy.
Tensor viewOutput(const Graph& graph, const Binding& binding, const Output& output,
                  const Tensor& input);

/// The elements of `x` from `start` to `start + length` along `axis`.
Tensor narrowView(const Tensor& x, int axis, int64_t start, int64_t length);

/// Axis d of the result is axis `axes[d]` of `x`.
Tensor permutedView(const Tensor& x, llvm::ArrayRef<int> axes);

Tensor broadcastView(const Tensor& x, const std::vector<int64_t>& shape);

}  // namespace fusewright
