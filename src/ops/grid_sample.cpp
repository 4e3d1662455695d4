// gridSample: a weighted sum of gathers, one for each element next to the sample.
#include "fusewright/grid_sample.h"

#include "ops/operands.h"
#include "sizes/extent_algebra.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fusewright {
namespace {

constexpr int max_sampled_axes = 3;
constexpr double cubic_coefficient = -0.75;

/// An element that a sample reads.
struct GridTap {
  /// It is always inside the input.
  Value position;
  Value weight;
  /// False where the element stands in for a zero of the padding.
  Value is_inside;
};

/// The weight of Keys' cubic filter at a distance of at most 1, and at one from 1 to 2.
Value nearWeight(const Value& distance) {
  constexpr double a = cubic_coefficient;
  return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
}

Value farWeight(const Value& distance) {
  constexpr double a = cubic_coefficient;
  return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

class SampledAxis {
 public:
  SampledAxis(Extent length, const GridSampleOptions& options)
      : length_(std::move(length)), options_(options) {}

  /// The taps for a coordinate between -1 and 1.
  std::vector<GridTap> tapsAt(const Value& coordinate) const {
    const Value point = options_.align_corners ? (coordinate + 1) / 2 * (length_ - 1)
                                               : ((coordinate + 1) * length_ - 1) / 2;
    if (options_.mode == Interpolation::Nearest)
      return {tap(round(padded(point)), GraphBuilder::of(point).adopt(1))};
    if (options_.mode == Interpolation::Linear) {
      const Value inside = padded(point);
      const Value low = floor(inside);
      return {tap(low, low + 1 - inside), tap(low + 1, inside - low)};
    }
    // The cubic filter pads each of its taps, and not the point.
    const Value low = floor(point);
    const Value fraction = point - low;
    return {tap(padded(low - 1), farWeight(fraction + 1)), tap(padded(low), nearWeight(fraction)),
            tap(padded(low + 1), nearWeight(1 - fraction)),
            tap(padded(low + 2), farWeight(2 - fraction))};
  }

 private:
  /// The point inside the input whose value the padding has.
  Value padded(const Value& point) const {
    if (options_.padding == GridPadding::Zeros) return point;
    if (options_.padding == GridPadding::Border) return clamp(point, 0, length_ - 1);
    const double start = options_.align_corners ? 0 : -0.5;
    const Extent span = options_.align_corners ? max(length_ - 1, 1) : length_;
    const Value phase = abs(point - start) % (2 * span);
    return clamp(minimum(phase, Value(2 * span) - phase) + start, 0, length_ - 1);
  }

  GridTap tap(const Value& point, const Value& weight) const {
    const Value is_inside = (point >= 0) & (point <= length_ - 1);
    return {cast(where(is_inside, point, 0), DType::I64), weight, is_inside};
  }

  Extent length_;
  GridSampleOptions options_;
};

/// All pairs of a tap of the outer axes and one of the next axis, which has this length.
std::vector<GridTap> combined(const std::vector<GridTap>& outer, const std::vector<GridTap>& inner,
                              const Extent& length) {
  std::vector<GridTap> taps;
  for (const GridTap& a : outer) {
    for (const GridTap& b : inner)
      taps.push_back(
          {a.position * length + b.position, a.weight * b.weight, a.is_inside & b.is_inside});
  }
  return taps;
}

}  // namespace

Value gridSample(const Value& x, const Value& grid, const GridSampleOptions& options) {
  checkFloat("grid_sample", x);
  checkFloat("grid_sample", grid);
  const int axes = x.rank() - 2;
  if (axes < 1 || axes > max_sampled_axes || grid.rank() != x.rank())
    throwUserError("grid_sample needs two tensors of rank 3, 4 or 5, but {} has {} and {} has {}",
                   labelOf(x), x.rank(), labelOf(grid), grid.rank());
  const Shape input = x.shape();
  const Shape points = grid.shape();
  GraphBuilder& builder = GraphBuilder::of({x, grid});
  builder.require(points[0], Requirement::Relation::Equal, input[0],
                  fmt::format("{} needs a grid for each image", labelOf(grid)));
  builder.require(points.back(), Requirement::Relation::Equal, axes,
                  fmt::format("{} needs a coordinate for each spatial axis", labelOf(grid)));

  const DType dtype = x.dtype() == DType::F64 ? DType::F64 : DType::F32;
  // These are [N, 1, points], and so broadcast along the channels.
  const Value coordinates = unsqueeze(flatten(cast(grid, dtype), 1, -2), 1);
  std::vector<GridTap> taps;
  for (int axis = 0; axis < axes; ++axis) {
    const Extent& length = input[2 + axis];
    const std::vector<GridTap> along =
        SampledAxis(length, options).tapsAt(select(coordinates, -1, axes - 1 - axis));
    taps = axis == 0 ? along : combined(taps, along, length);
  }

  const Value elements = flatten(cast(x, dtype), 2);
  const Shape samples{input[0], input[1], coordinates.shape()[2]};
  OptionalValue total;
  for (const GridTap& tap : taps) {
    const Value element = gather(elements, 2, broadcast(tap.position, samples));
    const Value term = where(tap.is_inside, element * tap.weight, 0);
    total = total ? *total + term : term;
  }
  return cast(unflatten(*total, 2, {points.begin() + 1, points.end() - 1}), x.dtype());
}

}  // namespace fusewright
