// Resizing by nearest, linear or cubic interpolation.
//
// Each position of an output axis has a real coordinate in the input. A filter weighs the input's
// elements around that coordinate, which are its taps, and the result is their weighted sum. The
// filters of several axes multiply.
#include "fusewright/resize.h"

#include <cmath>

#include "ir/type_rules.h"
#include "llvm/ADT/STLExtras.h"
#include "ops/casts.h"
#include "ops/operands.h"
#include "sizes/extent_algebra.h"
#include "support/dtype.h"
#include "support/error.h"
#include "support/shape.h"

namespace fusewright {
namespace {

using Relation = Requirement::Relation;

// Neighbouring axes share their gathers, so that no intermediate is stored. The number of gathers
// is the product of the axes' taps, which is 64 for three cubic axes.
constexpr size_t max_joint_axes = 3;

struct ResizedAxis {
  int axis = 0;
  Extent input;
  Extent output;
  /// The given scale, if it may differ from output / input.
  std::optional<double> scale;
  /// The ends of the region of CoordinateMode::CropAndResize.
  double start = 0;
  double end = 1;

  bool isCropped() const { return start != 0 || end != 1; }
  bool isUnchanged() const { return input == output && !scale && !isCropped(); }
  bool mayShrink() const { return scale ? *scale < 1 : !provablyAtMost(input, output); }
};

void checkResizeOptions(const Value& x, const Shape& shape, const ResizeOptions& options) {
  if (shape.empty() || std::ssize(shape) > x.rank())
    throwUserError("cannot resize {} to {}; give the extents of its last 1 to {} axes", labelOf(x),
                   extentsText(shape), x.rank());
  if (options.mode != Interpolation::Nearest) checkFloat("a linear or cubic resize", x);
  if (options.mode == Interpolation::Nearest && options.antialias)
    throwUserError("a nearest resize cannot antialias; use the linear or the cubic mode");
  if (!options.scales.empty() && options.scales.size() != shape.size())
    throwUserError("resize has {} scales; give none, or one for each of the {} resized axes",
                   options.scales.size(), shape.size());
  for (const double scale : options.scales) {
    if (!std::isfinite(scale) || scale * max_elements < 1 || scale > max_elements)
      throwUserError("a scale of resize is {}; use a positive one from 2^-48 to 2^48", scale);
  }
  const bool crops = options.coordinates == CoordinateMode::CropAndResize;
  if (!crops && !options.region.empty())
    throwUserError(R"(resize has a region, which only the mode "tf_crop_and_resize" uses)");
  if (crops && options.region.size() != 2 * shape.size())
    throwUserError("the region of resize has {} numbers; give the {} starts and then the {} ends",
                   options.region.size(), shape.size(), shape.size());
  if (!llvm::all_of(options.region, [](double bound) { return std::isfinite(bound); }))
    throwUserError("the region of resize must be finite");
}

/// The axes that change, in ascending order.
std::vector<ResizedAxis> changedAxes(const Value& x, const Shape& shape,
                                     const ResizeOptions& options) {
  GraphBuilder& builder = GraphBuilder::of(x);
  builder.requireNonNegative(shape);
  std::vector<ResizedAxis> axes;
  for (size_t number = 0; number < shape.size(); ++number) {
    const int axis = x.rank() - static_cast<int>(shape.size() - number);
    ResizedAxis resized{.axis = axis, .input = x.shape()[axis], .output = shape[number]};
    if (!options.scales.empty()) {
      const double scale = options.scales[number];
      const bool is_implied = scale == std::floor(scale) &&
                              resized.output == resized.input * static_cast<int64_t>(scale);
      if (!is_implied) resized.scale = scale;
    }
    if (!options.region.empty()) {
      resized.start = options.region[number];
      resized.end = options.region[shape.size() + number];
    }
    if (resized.isUnchanged()) continue;
    builder.require(min(resized.output, 1), Relation::AtMost, resized.input,
                    fmt::format("axis {} of {} is empty, so it cannot grow", axis, labelOf(x)));
    axes.push_back(resized);
  }
  return axes;
}

/// One element of a weighted sum, for each position of an output axis.
struct Tap {
  /// It lies inside the input.
  Value index;
  /// The one tap of a nearest filter has none.
  OptionalValue weight;
};

class Resizer {
 public:
  /// The weights are computed in `dtype`, which is that of the values that they multiply.
  Resizer(GraphBuilder& builder, const ResizeOptions& options, DType dtype)
      : builder_(builder), options_(options), dtype_(dtype) {}

  Value run(Value x, llvm::ArrayRef<ResizedAxis> axes) const {
    for (llvm::ArrayRef<ResizedAxis> left = axes; !left.empty();) {
      const ResizedAxis& last = left.back();
      size_t done = 1;
      if (const std::optional<Extent> factor = repetitionsOf(last)) {
        x = repeatElements(x, last, *factor);
      } else if (isAntialiased(last)) {
        x = filterWidely(x, last);
      } else {
        done = jointAxesAtEnd(left);
        x = filterJointly(x, left.take_back(done));
      }
      left = left.drop_back(done);
    }
    for (const ResizedAxis& resized : axes) {
      if (resized.start >= 0 && resized.start <= 1 && resized.end >= 0 && resized.end <= 1)
        continue;
      const Value coordinate = coordinates(resized, DType::F64);
      const Value is_inside = (coordinate >= 0) & (coordinate <= resized.input - 1);
      x = where(withTrailingAxes(is_inside, x.rank() - 1 - resized.axis), x,
                castToTensor(builder_, options_.fill, x.dtype()));
    }
    return x;
  }

 private:
  // Coordinates

  Value hostFloat(const Value& number) const {
    return hostCast(builder_.adopt(number), DType::F64);
  }

  /// The scale of an axis as a fraction of host scalars, which keeps a ratio of extents exact.
  struct Scale {
    Value numerator;
    Value denominator;
  };

  Scale scaleOf(const ResizedAxis& resized) const {
    if (resized.scale) return {hostFloat(*resized.scale), hostFloat(1)};
    return {hostFloat(resized.output), hostFloat(resized.input)};
  }

  /// Output position i has the coordinate (slope * i + offset) / divisor. All are host scalars.
  struct CoordinateMap {
    Value slope;
    Value offset;
    Value divisor;
  };

  CoordinateMap coordinateMapOf(const ResizedAxis& resized) const {
    const auto [numerator, denominator] = scaleOf(resized);
    const Value input = hostFloat(resized.input);
    const Value output = hostFloat(resized.output);
    const Value half_pixel = (denominator - numerator) / 2;
    const Value steps = maximum(output - 1, 1);
    switch (options_.coordinates) {
      case CoordinateMode::HalfPixel: return {denominator, half_pixel, numerator};
      case CoordinateMode::HalfPixelSymmetric: {
        const Value centring = (input * numerator - output * denominator) / 2;
        return {denominator, half_pixel + centring, numerator};
      }
      case CoordinateMode::PytorchHalfPixel:
        return {denominator, where(output > 1, half_pixel, 0.0), numerator};
      case CoordinateMode::AlignCorners: return {input - 1, hostFloat(0), steps};
      case CoordinateMode::Asymmetric: return {denominator, hostFloat(0), numerator};
      case CoordinateMode::CropAndResize: {
        const double middle = (resized.start + resized.end) / 2;
        const Value first = where(output > 1, resized.start * steps, middle);
        return {(resized.end - resized.start) * (input - 1), first * (input - 1), steps};
      }
    }
    throwUserError("resize was given an unknown coordinate mode");
  }

  /// The coordinate of each output position. In f64 the division comes last, so that a whole
  /// coordinate or a tie is exact, which rounding and range tests need. In f32, which only computes
  /// weights, one fma is enough.
  Value coordinates(const ResizedAxis& resized, DType dtype) const {
    const auto [slope, offset, divisor] = coordinateMapOf(resized);
    const Value position = cast(builder_.addIota(resized.output), dtype);
    if (dtype == DType::F64) return (position * slope + offset) / divisor;
    return fma(position, slope / divisor, offset / divisor);
  }

  // Filters

  Value nearestIndex(const Value& coordinate) const {
    switch (options_.rounding) {
      case NearestRounding::RoundPreferFloor: return ceil(coordinate - 0.5);
      case NearestRounding::RoundPreferCeil: return floor(coordinate + 0.5);
      case NearestRounding::Floor: return floor(coordinate);
      case NearestRounding::Ceil: return ceil(coordinate);
    }
    throwUserError("resize was given an unknown rounding mode");
  }

  /// A linear or cubic filter is 0 from this distance on.
  int filterRadius() const { return options_.mode == Interpolation::Cubic ? 2 : 1; }

  /// The filter at a distance from 0 to 1.
  Value nearWeight(const Value& distance) const {
    if (options_.mode == Interpolation::Linear) return 1 - distance;
    const double a = options_.cubic_coefficient;
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  }

  /// The cubic filter at a distance from 1 to 2.
  Value farWeight(const Value& distance) const {
    return options_.cubic_coefficient * (distance - 1) * (distance - 2) * (distance - 2);
  }

  static Value clampedIndex(const Value& index, const ResizedAxis& resized) {
    return clamp(index, 0, resized.input - 1);
  }

  Value unlessExcluded(const Value& weight, const Value& index, const ResizedAxis& resized) const {
    if (!options_.exclude_outside) return weight;
    return where((index >= 0) & (index < resized.input), weight, 0);
  }

  std::vector<Tap> tapsOf(const ResizedAxis& resized) const {
    if (options_.mode == Interpolation::Nearest) {
      const Value index = cast(nearestIndex(coordinates(resized, DType::F64)), DType::I64);
      return {{clampedIndex(index, resized), std::nullopt}};
    }
    const Value coordinate = coordinates(resized, dtype_);
    const Value fraction = coordinate - floor(coordinate);
    const Value left = cast(floor(coordinate), DType::I64);
    std::vector<Value> indices;
    std::vector<Value> weights;
    for (int offset = 1 - filterRadius(); offset <= filterRadius(); ++offset) {
      const Value distance = offset <= 0 ? fraction - offset : offset - fraction;
      const bool is_near = offset == 0 || offset == 1;
      const Value weight = is_near ? nearWeight(distance) : farWeight(distance);
      indices.push_back(left + offset);
      weights.push_back(unlessExcluded(weight, indices.back(), resized));
    }
    Value total = weights.front();
    for (const Value& weight : llvm::drop_begin(weights)) total = total + weight;
    std::vector<Tap> taps;
    for (const auto& [index, weight] : llvm::zip(indices, weights))
      taps.push_back(
          {clampedIndex(index, resized), options_.exclude_outside ? weight / total : weight});
    return taps;
  }

  // The three ways to resize an axis

  /// How often each element repeats, if resizing the axis does nothing but repeat them.
  std::optional<Extent> repetitionsOf(const ResizedAxis& resized) const {
    if (options_.mode != Interpolation::Nearest || resized.scale || resized.input == 0)
      return std::nullopt;
    const bool rounds_to_nearest = options_.rounding == NearestRounding::RoundPreferFloor ||
                                   options_.rounding == NearestRounding::RoundPreferCeil;
    const bool repeats = (options_.coordinates == CoordinateMode::HalfPixel && rounds_to_nearest) ||
                         (options_.coordinates == CoordinateMode::Asymmetric &&
                          options_.rounding == NearestRounding::Floor);
    return repeats ? divideExactly(resized.output, resized.input) : std::nullopt;
  }

  /// Repeats each element of the axis by a view, which needs no gather.
  static Value repeatElements(const Value& x, const ResizedAxis& resized, const Extent& factor) {
    const Value single = unsqueeze(x, resized.axis + 1);
    Shape repeated = single.shape();
    repeated[resized.axis + 1] = factor;
    return flatten(broadcast(single, repeated), resized.axis, resized.axis + 1);
  }

  bool isAntialiased(const ResizedAxis& resized) const {
    return options_.antialias && resized.mayShrink();
  }

  /// An antialiasing filter is stretched by 1 / scale. Its number of taps depends on the extents,
  /// so they lie along an axis of their own, which a reduction covers.
  Value filterWidely(const Value& x, const ResizedAxis& resized) const {
    const Extent radius = stretchedRadius(resized);
    const Value offsets = builder_.addIota(2 * radius) + (1 - radius);
    const Value coordinate = unsqueeze(coordinates(resized, dtype_), 1);
    const Value indices = cast(floor(coordinate), DType::I64) + offsets;
    const Value fraction = coordinate - floor(coordinate);

    const auto [numerator, denominator] = scaleOf(resized);
    const Value distance = abs(offsets - fraction) * minimum(numerator / denominator, 1);
    Value weights = where(distance < 1, nearWeight(distance), 0);
    if (options_.mode == Interpolation::Cubic)
      weights = where((distance >= 1) & (distance < 2), farWeight(distance), weights);
    weights = unlessExcluded(weights, indices, resized);

    const int later_axes = x.rank() - 1 - resized.axis;
    const Value picked = indexSelect(x, resized.axis, flatten(clampedIndex(indices, resized)));
    const Value weighted =
        unflatten(picked, resized.axis, indices.shape()) * withTrailingAxes(weights, later_axes);
    return sum(weighted, {resized.axis + 1}) / withTrailingAxes(sum(weights, {1}), later_axes);
  }

  /// filterRadius() / min(scale, 1), rounded up.
  Extent stretchedRadius(const ResizedAxis& resized) const {
    if (resized.scale) return static_cast<int64_t>(std::ceil(filterRadius() / *resized.scale));
    const Extent output = max(resized.output, 1);
    return max((filterRadius() * resized.input + output - 1) / output, filterRadius());
  }

  /// How many of the last of `axes` filterJointly can take at once.
  size_t jointAxesAtEnd(llvm::ArrayRef<ResizedAxis> axes) const {
    size_t count = 1;
    for (const ResizedAxis& earlier : llvm::reverse(axes.drop_back())) {
      const bool is_adjacent = earlier.axis + static_cast<int>(count) == axes.back().axis;
      if (count == max_joint_axes || !is_adjacent || isAntialiased(earlier)) break;
      ++count;
    }
    return count;
  }

  /// Flattens neighbouring axes into one, so that each combination of their taps is one gather.
  Value filterJointly(const Value& x, llvm::ArrayRef<ResizedAxis> axes) const {
    std::vector<std::vector<Tap>> taps;
    for (const ResizedAxis& resized : axes) taps.push_back(tapsOf(resized));
    const Value table = flatten(x, axes.front().axis, axes.back().axis);
    return sumOverTaps(table, axes, taps, std::nullopt);
  }

  /// The weighted sum over the taps of `axes`. `outer` is the flat position of the taps that were
  /// chosen for the joint axes before them, and has one axis for each of those.
  static Value sumOverTaps(const Value& table, llvm::ArrayRef<ResizedAxis> axes,
                           llvm::ArrayRef<std::vector<Tap>> taps, const OptionalValue& outer) {
    const ResizedAxis& resized = axes.front();
    OptionalValue total;
    for (const Tap& tap : taps.front()) {
      const Value position = outer ? unsqueeze(*outer, -1) * resized.input + tap.index : tap.index;
      Value term = axes.size() > 1
                       ? sumOverTaps(table, axes.drop_front(), taps.drop_front(), position)
                       : gatherAt(table, resized.axis + 1 - position.rank(), position);
      if (tap.weight) term = term * withTrailingAxes(*tap.weight, term.rank() - 1 - resized.axis);
      total = total ? *total + term : term;
    }
    return total.value();
  }

  /// The axes of `positions` take the place of `axis`.
  static Value gatherAt(const Value& table, int axis, const Value& positions) {
    return unflatten(indexSelect(table, axis, flatten(positions)), axis, positions.shape());
  }

  GraphBuilder& builder_;
  const ResizeOptions& options_;
  DType dtype_;
};

}  // namespace

Value resize(const Value& x, const Shape& shape, const ResizeOptions& options) {
  checkResizeOptions(x, shape, options);
  const std::vector<ResizedAxis> axes = changedAxes(x, shape, options);
  const DType dtype = options.mode == Interpolation::Nearest ? x.dtype() : computeTypeOf(x.dtype());
  const Resizer resizer(GraphBuilder::of(x), options, dtype);
  return cast(resizer.run(cast(x, dtype), axes), x.dtype());
}

}  // namespace fusewright
