// Resizing by interpolation, for the builder of builder.h. docs/ops.md describes it.
#pragma once

#include <cstdint>
#include <vector>

#include "fusewright/builder.h"

namespace fusewright {

enum class Interpolation : uint8_t { Nearest, Linear, Cubic };

/// Where in the input position i of an output axis lies. `scale` is the output's extent over the
/// input's, unless ResizeOptions gives it.
enum class CoordinateMode : uint8_t {
  /// At (i + 0.5) / scale - 0.5.
  HalfPixel,
  /// As HalfPixel, but shifted so that the centres of the input and the output meet.
  HalfPixelSymmetric,
  /// As HalfPixel, but an output of one element lies at 0.
  PytorchHalfPixel,
  /// The first and the last element lie on those of the input.
  AlignCorners,
  /// At i / scale.
  Asymmetric,
  /// The first and the last element lie on the ends of ResizeOptions::region.
  CropAndResize,
};

/// How Interpolation::Nearest rounds a coordinate. The first two differ only in ties.
enum class NearestRounding : uint8_t { RoundPreferFloor, RoundPreferCeil, Floor, Ceil };

/// The options and their defaults are those of ONNX's Resize.
struct ResizeOptions {
  Interpolation mode = Interpolation::Nearest;
  CoordinateMode coordinates = CoordinateMode::HalfPixel;
  NearestRounding rounding = NearestRounding::RoundPreferFloor;
  /// The scale of each resized axis, for extents that were rounded from a scale. It may be empty.
  std::vector<double> scales = {};
  /// Widens the linear or cubic filter of an axis that shrinks, so that it skips no element.
  bool antialias = false;
  /// The parameter `a` of Keys' cubic filter.
  double cubic_coefficient = -0.75;
  /// Gives no weight to positions outside the input. Otherwise they repeat its edge.
  bool exclude_outside = false;
  /// For CropAndResize: the start of each resized axis and then the end of each, where 0 is the
  /// axis' first element and 1 is its last.
  std::vector<double> region = {};
  /// For CropAndResize: the result where the region lies outside the input.
  double fill = 0;
};

/// Gives the last axes of x the extents `shape`.
FUSEWRIGHT_API Value resize(const Value& x, const Shape& shape, const ResizeOptions& options = {});

}  // namespace fusewright
