// Resize: works out the output's shape, and translates the attributes for the composite.
#include <algorithm>
#include <cmath>

#include "fusewright/resize.h"
#include "onnx/node_writer.h"
#include "onnx/ops.h"
#include "onnx/tensors.h"
#include "ops/resize_names.h"

namespace fusewright::onnx {
namespace {

constexpr size_t roi_input = 1;
constexpr size_t scales_input = 2;
constexpr size_t sizes_input = 3;

/// Opset 11 has no way to leave out `scales`, so an empty tensor stands for none.
bool hasElements(const Node& node, size_t input) {
  return node.has(input) && productOf(node.shape(input)) != 0;
}

/// The axes that the entries of `roi`, `scales` and `sizes` belong to.
Axes listedAxes(const Node& node) {
  const int rank = node[0].rank();
  const std::optional<Integers> listed = node.find<Integers>("axes");
  const Axes axes = listed ? axesOf(*listed, rank) : axesBetween(0, rank);
  require(std::set(axes.begin(), axes.end()).size() == axes.size(), "it lists an axis twice");
  return axes;
}

/// floor(length * scale). A float is a fraction with a power of two below, so this is exact.
Extent scaledLength(const Extent& length, double scale) {
  constexpr double limit = 1 << 24;
  require(scale >= 1 / limit && scale <= limit, "its scales must lie between 2^-24 and 2^24");
  int64_t denominator = 1;
  for (; scale != std::floor(scale); scale *= 2) denominator *= 2;
  return length * static_cast<int64_t>(scale) / denominator;
}

/// The output's extents and the scales, for all the axes of the input.
struct ResizeTarget {
  Shape shape;
  /// Empty if they are the ratios of the extents.
  std::vector<double> scales;
};

ResizeTarget targetFromScales(const Node& node, const Axes& axes) {
  require(node.constant(scales_input).dtype() == DType::F32, "its scales must be of type float");
  const std::vector<double> scales = realsOf(node.constant(scales_input));
  require(scales.size() == axes.size(), "it needs a scale for each axis");
  ResizeTarget target{node[0].shape(), std::vector<double>(node[0].rank(), 1)};
  for (size_t number = 0; number < axes.size(); ++number) {
    const int axis = axes[number];
    target.shape[axis] = scaledLength(target.shape[axis], scales[number]);
    target.scales[axis] = scales[number];
  }
  return target;
}

ResizeTarget targetFromSizes(const Node& node, const Axes& axes) {
  const Shape sizes = node.extents(sizes_input);
  require(sizes.size() == axes.size(), "it needs a size for each axis");
  ResizeTarget target{node[0].shape(), {}};
  const std::string policy = node.text("keep_aspect_ratio_policy", "stretch");
  if (policy == "stretch") {
    for (size_t number = 0; number < axes.size(); ++number)
      target.shape[axes[number]] = sizes[number];
    return target;
  }

  require(policy == "not_larger" || policy == "not_smaller",
          "its keep_aspect_ratio_policy must be stretch, not_larger or not_smaller");
  const auto real = [](const Extent& extent) { return static_cast<double>(fixed(extent)); };
  std::vector<double> ratios;
  for (size_t number = 0; number < axes.size(); ++number)
    ratios.push_back(real(sizes[number]) / real(target.shape[axes[number]]));
  const double scale = policy == "not_larger" ? std::ranges::min(ratios) : std::ranges::max(ratios);
  require(std::isfinite(scale), "an empty input has no aspect ratio to keep");
  target.scales.assign(node[0].rank(), 1);
  for (const int axis : axes) {
    target.shape[axis] = std::llround(scale * real(target.shape[axis]));
    target.scales[axis] = scale;
  }
  return target;
}

/// The starts of all the input's axes, and then their ends.
std::vector<double> regionOf(const Node& node, const Axes& axes) {
  const std::vector<double> roi = realsOf(node.constant(roi_input));
  require(roi.size() == 2 * axes.size(), "its roi needs a start and an end for each axis");
  const size_t rank = node[0].rank();
  std::vector<double> region(rank, 0);
  region.resize(2 * rank, 1);
  for (size_t number = 0; number < axes.size(); ++number) {
    region[axes[number]] = roi[number];
    region[rank + axes[number]] = roi[axes.size() + number];
  }
  return region;
}

ResizeOptions resizeOptionsOf(const Node& node) {
  ResizeOptions options{
      .mode = interpolationNamed(node.text("mode", "nearest")),
      .rounding = nearestRoundingNamed(node.text("nearest_mode", "round_prefer_floor")),
      .cubic_coefficient = node.real("cubic_coeff_a", -0.75),
      .exclude_outside = node.flag("exclude_outside"),
      .fill = node.real("extrapolation_value", 0)};
  const bool is_nearest = options.mode == Interpolation::Nearest;
  options.antialias = node.flag("antialias") && !is_nearest;
  const std::string coordinates = node.text("coordinate_transformation_mode", "half_pixel");
  if (coordinates != "tf_half_pixel_for_nn") {
    options.coordinates = coordinateModeNamed(coordinates);
    return options;
  }
  // This mode of opset 11 is half_pixel plus 0.5, so its floor rounds a half_pixel coordinate.
  if (!is_nearest || options.rounding != NearestRounding::Floor)
    throwUnsupported("tf_half_pixel_for_nn with a nearest_mode other than floor");
  options.rounding = NearestRounding::RoundPreferCeil;
  return options;
}

Value importResize(const Node& node) {
  const Axes axes = listedAxes(node);
  const bool has_sizes = hasElements(node, sizes_input);
  require(has_sizes != hasElements(node, scales_input), "it needs either scales or sizes");
  const ResizeTarget target =
      has_sizes ? targetFromSizes(node, axes) : targetFromScales(node, axes);
  ResizeOptions options = resizeOptionsOf(node);
  options.scales = target.scales;
  if (options.coordinates == CoordinateMode::CropAndResize) options.region = regionOf(node, axes);

  const Value x = node[0];
  if (options.mode == Interpolation::Nearest || !isInteger(x.dtype()))
    return resize(x, target.shape, options);
  return saturated(round(resize(asFloat(x), target.shape, options)), x.dtype());
}

/// Upsample, and Resize in opset 10, are a Resize with scales and with fixed attributes.
std::optional<Nodes> expandOldResize(const Node& node) {
  if (node.source.op == "Resize" && node.opset > 10) return std::nullopt;
  NodeWriter writer(node.source);
  std::string scales = writer.input(1);
  if (const auto listed = node.find<std::vector<double>>("scales"))
    scales = writer.constant(tensorOf<float>(DType::F32, *listed, {std::ssize(*listed)}));
  return writer.finish({writer.op("Resize", {writer.input(0), "", scales},
                                  {{"mode", node.text("mode", "nearest")},
                                   {"coordinate_transformation_mode", "asymmetric"},
                                   {"nearest_mode", "floor"}})});
}

}  // namespace

void addResizeOps(OpTables& ops) {
  ops.values["Resize"] = importResize;
  ops.expansions["Resize"] = expandOldResize;
  ops.expansions["Upsample"] = expandOldResize;
}

}  // namespace fusewright::onnx
