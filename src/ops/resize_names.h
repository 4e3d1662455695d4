// The names of the options of resize and gridSample. ONNX and .fuse text spell them alike.
#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "fusewright/grid_sample.h"
#include "fusewright/resize.h"
#include "support/error.h"

namespace fusewright {

/// `names` lists the enumerators of Enum in order, and `what` names the option for an error.
template <class Enum, size_t count>
Enum enumeratorNamed(std::string_view name, std::string_view what,
                     const std::array<std::string_view, count>& names) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end())
    throwUserError(R"(there is no {} "{}"; use one of "{}")", what, name,
                   fmt::join(names, R"(", ")"));
  return static_cast<Enum>(found - names.begin());
}

inline Interpolation interpolationNamed(std::string_view name) {
  constexpr auto names = std::to_array<std::string_view>({"nearest", "linear", "cubic"});
  return enumeratorNamed<Interpolation>(name, "interpolation mode", names);
}

inline GridPadding gridPaddingNamed(std::string_view name) {
  constexpr auto names = std::to_array<std::string_view>({"zeros", "border", "reflection"});
  return enumeratorNamed<GridPadding>(name, "padding mode", names);
}

inline CoordinateMode coordinateModeNamed(std::string_view name) {
  constexpr auto names =
      std::to_array<std::string_view>({"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                       "align_corners", "asymmetric", "tf_crop_and_resize"});
  return enumeratorNamed<CoordinateMode>(name, "coordinate mode", names);
}

inline NearestRounding nearestRoundingNamed(std::string_view name) {
  constexpr auto names =
      std::to_array<std::string_view>({"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  return enumeratorNamed<NearestRounding>(name, "rounding mode", names);
}

}  // namespace fusewright
