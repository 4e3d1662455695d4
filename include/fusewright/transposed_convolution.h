// Ops that add up overlapping windows, for the builder of builder.h. docs/ops.md describes them.
#pragma once

#include <vector>

#include "fusewright/builder.h"

namespace fusewright {

/// Where the windows lie in the result. A list has a number for each spatial axis, or one for all.
struct TransposedWindows {
  std::vector<int> stride = {1};
  /// How many elements are cut off the start of each axis. A negative amount adds zeros.
  Shape padding = {0};
  std::vector<int> dilation = {1};
  /// The same for the end of each axis. If it is empty, both ends have `padding`. PyTorch's
  /// `output_padding` is subtracted from it.
  Shape padding_after = {};
};

/// PyTorch's `conv_transpose1d`, `2d` or `3d`, for a batch. `weight` is [C, filters / groups,
/// window...].
FUSEWRIGHT_API Value convolutionTranspose(const Value& x, const Value& weight,
                                          const OptionalValue& bias = {},
                                          const TransposedWindows& windows = {}, int groups = 1);

/// PyTorch's `fold`, for any number of spatial axes. It adds up the windows in [N, C * window
/// elements, windows], and gives [N, C, output_size...].
FUSEWRIGHT_API Value fold(const Value& columns, const Shape& output_size,
                          const std::vector<int>& kernel_size,
                          const TransposedWindows& windows = {});

}  // namespace fusewright
