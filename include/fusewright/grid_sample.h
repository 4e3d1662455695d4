// Sampling at positions that are data, for the builder of builder.h. docs/ops.md describes it.
#pragma once

#include <cstdint>

#include "fusewright/resize.h"

namespace fusewright {

/// What lies outside the input: zeros, its nearest edge, or its mirror image.
enum class GridPadding : uint8_t { Zeros, Border, Reflection };

struct GridSampleOptions {
  Interpolation mode = Interpolation::Linear;
  GridPadding padding = GridPadding::Zeros;
  /// Whether -1 and 1 are the centres of the outermost elements. Otherwise they are their outer
  /// edges.
  bool align_corners = false;
};

/// PyTorch's `grid_sample`. x is [N, C, spatial axes...], with one to three of those. `grid` is [N,
/// output axes..., coordinates], and its first coordinate is that of the last axis of x.
FUSEWRIGHT_API Value gridSample(const Value& x, const Value& grid,
                                const GridSampleOptions& options = {});

}  // namespace fusewright
