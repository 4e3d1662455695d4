// Pooling, for the builder of builder.h. docs/ops.md describes it.
//
// x is [N, C, spatial axes...]. A list has a number for each spatial axis, or one number for all.
#pragma once

#include <utility>
#include <vector>

#include "fusewright/builder.h"

namespace fusewright {

/// How the windows of a pool slide over the spatial axes.
struct PoolWindows {
  std::vector<int> kernel_size;
  /// If it is empty, it is `kernel_size`.
  std::vector<int> stride = {};
  Shape padding = {0};
  std::vector<int> dilation = {1};
  /// Adds a last, partial window, unless that would start in the padding.
  bool ceil_mode = false;
  /// The padding at the end of each axis. If it is empty, both ends have `padding`.
  Shape padding_after = {};
};

/// The largest element of each window, or NaN if the window has one.
FUSEWRIGHT_API Value maxPool(const Value& x, const PoolWindows& windows);
/// The maxima, and their row-major positions among the spatial axes as i64. As in PyTorch, a
/// position is that of the window's last NaN, or else that of its first maximum.
FUSEWRIGHT_API std::pair<Value, Value> maxPoolWithIndices(const Value& x,
                                                          const PoolWindows& windows);
/// The mean of each window. What a partial window has beyond the padding is never counted.
FUSEWRIGHT_API Value avgPool(const Value& x, const PoolWindows& windows,
                             bool count_include_pad = true,
                             const OptionalValue& divisor_override = {});
/// The p-norm of each window.
FUSEWRIGHT_API Value lpPool(const Value& x, double p, const PoolWindows& windows);

/// Adaptive pools choose their windows so that the spatial axes get the extents `output_size`.
FUSEWRIGHT_API Value adaptiveAvgPool(const Value& x, const Shape& output_size);
FUSEWRIGHT_API Value adaptiveMaxPool(const Value& x, const Shape& output_size);

}  // namespace fusewright
