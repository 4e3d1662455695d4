// The backward pass of a resize.
//
// A resize multiplies each axis by a banded matrix, and its backward pass by the transpose. The
// matrix is the resize of an identity matrix, so the filters are written only once. Only its band
// is ever computed, since a kernel evaluates the operand of a gather just where it is picked.
#include <cmath>

#include "fusewright/gradients.h"
#include "ops/operands.h"
#include "ops/taps.h"
#include "sizes/extent_algebra.h"
#include "support/error.h"
#include "support/shape.h"

namespace fusewright {
namespace {

/// The transpose of the resize of one axis.
class TransposedResize {
 public:
  /// `options` has the scale of this axis alone, if any.
  TransposedResize(const Value& grad, int axis, Extent input, ResizeOptions options)
      : builder_(GraphBuilder::of(grad)),
        grad_(grad),
        axis_(axis),
        input_(std::move(input)),
        output_(grad.shape()[axis]),
        options_(std::move(options)) {
    if (!options_.scales.empty() && scaleIsImplied()) options_.scales.clear();
  }

  Value run() const {
    if (options_.scales.empty() && input_ == output_) return grad_;
    const std::optional<int64_t> factor = wholeFactor();
    if (factor && repeatsElements()) {
      const Value copies = movedLast(unflatten(grad_, axis_, {input_, *factor}), axis_ + 1);
      return sumOverLastAxes({copies}, 1, [](llvm::ArrayRef<Value> tap) { return tap[0]; });
    }
    if (factor && options_.mode != Interpolation::Nearest) return byViews(*factor);
    const Extent taps = tapCount();
    const Value first = clamp(firstTaps(), 0, output_ - taps);
    const Value positions = unsqueeze(first, 1) + builder_.addIota(taps);
    return weightedTaps(grad_, axis_, positions, weightsAt(positions));
  }

 private:
  bool scaleIsImplied() const {
    const double scale = options_.scales[0];
    return alignsCorners() ||
           (scale == std::floor(scale) && output_ == input_ * static_cast<int64_t>(scale));
  }

  bool alignsCorners() const { return options_.coordinates == CoordinateMode::AlignCorners; }
  /// An output reads no input that is this far from its coordinate.
  int radius() const { return options_.mode == Interpolation::Cubic ? 2 : 1; }
  /// Output o has the coordinate (o + shift) / scale - shift.
  double shift() const {
    return alignsCorners() || options_.coordinates == CoordinateMode::Asymmetric ? 0 : 0.5;
  }

  std::optional<int64_t> wholeFactor() const {
    if (alignsCorners() || !options_.scales.empty()) return std::nullopt;
    const std::optional<Extent> factor = divideExactly(output_, input_);
    return factor ? factor->constant() : std::nullopt;
  }

  /// Whether a resize by a whole factor only repeats each element.
  bool repeatsElements() const {
    if (options_.mode != Interpolation::Nearest) return false;
    if (shift() == 0) return options_.rounding == NearestRounding::Floor;
    return options_.rounding == NearestRounding::RoundPreferFloor ||
           options_.rounding == NearestRounding::RoundPreferCeil;
  }

  static Value movedLast(const Value& x, int moved) {
    Axes order;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (axis != moved) order.push_back(axis);
    }
    order.push_back(moved);
    return permute(x, order);
  }

  /// The scale, as a fraction of extents, unless it is given.
  std::pair<Extent, Extent> ratio() const {
    if (alignsCorners()) return {max(output_ - 1, 1), max(input_ - 1, 1)};
    return {output_, input_};
  }

  /// The most outputs whose coordinates lie within the radius of one input.
  Extent tapCount() const {
    // The coordinates of a given scale are rounded, which may let one more in.
    if (!options_.scales.empty())
      return min(static_cast<int64_t>(std::ceil(2 * radius() * options_.scales[0])) + 1, output_);
    const auto [numerator, denominator] = ratio();
    return min((2 * radius() * numerator + denominator - 1) / denominator, output_);
  }

  /// For each input, the first output whose coordinate lies within its radius.
  Value firstTaps() const {
    const Value edge = cast(builder_.addIota(input_), DType::F64) + (shift() - radius());
    const auto [numerator, denominator] = ratio();
    const Value scaled =
        options_.scales.empty() ? edge * numerator / denominator : edge * options_.scales[0];
    return cast(floor(scaled - shift()), DType::I64) + 1;
  }

  /// The weight of input i in the output `positions[i, t]`.
  Value weightsAt(const Value& positions) const {
    const Value numbers = builder_.addIota(input_);
    const Value identity = cast(unsqueeze(numbers, 1) == numbers, grad_.dtype());
    return gather(resize(identity, {output_}, options_), 1, positions);
  }

  /// With a whole factor the taps of neighbouring inputs are equally far apart, so they are a view.
  Value byViews(int64_t factor) const {
    const int64_t taps = int64_t{2} * radius() * factor;
    const auto lead = static_cast<int64_t>(
        std::ceil((radius() - shift()) * static_cast<double>(factor) + shift()) - 1);
    const Value windows =
        unfold(pad(grad_, axis_, lead, taps - lead - factor), axis_, taps, factor);
    const Value positions =
        unsqueeze(builder_.addIota(input_) * factor - lead, 1) + builder_.addIota(taps);
    Shape column(grad_.rank() + 1 - axis_, 1);
    column.front() = input_;
    column.back() = taps;
    const Value weights = reshape(weightsAt(clamp(positions, 0, output_ - 1)), column);
    return sumOverLastAxes({narrow(windows, axis_, 0, input_), weights}, 1,
                           [](llvm::ArrayRef<Value> tap) { return tap[0] * tap[1]; });
  }

  GraphBuilder& builder_;
  Value grad_;
  int axis_;
  Extent input_;
  Extent output_;
  ResizeOptions options_;
};

/// The band is found from the scale. Outputs past the scaled input would repeat its edge, and lie
/// outside that band.
void requireScaleCovers(GraphBuilder& builder, double scale, const Extent& input,
                        const Extent& output) {
  // Extents are integers, so the scale is rounded up to a multiple of 1 / unit.
  constexpr int64_t unit = int64_t{1} << 20;
  const auto units = static_cast<int64_t>(std::ceil(std::min<double>(scale, unit) * unit));
  builder.require(output, Requirement::Relation::AtMost, input * units / unit,
                  "an axis of the gradient is longer than the scaled input");
}

}  // namespace

Value resizeBackward(const Value& grad, const Shape& input_size, const ResizeOptions& options) {
  if (options.antialias || options.coordinates == CoordinateMode::HalfPixelSymmetric ||
      options.coordinates == CoordinateMode::CropAndResize)
    throwUserError(
        R"(resize_backward takes no antialiasing, "half_pixel_symmetric" or "tf_crop_and_resize")");
  Value result = widenedGradient("resize_backward", grad);
  // The forward op checks the rank and the options.
  const Shape shape = resize(result, input_size, options).shape();
  const int first = grad.rank() - static_cast<int>(input_size.size());
  for (int axis = first; axis < grad.rank(); ++axis) {
    GraphBuilder::of(grad).require(1, Requirement::Relation::AtMost, shape[axis],
                                   "an axis of the input of resize_backward is empty");
    ResizeOptions of_axis = options;
    if (!options.scales.empty()) {
      of_axis.scales = {options.scales[axis - first]};
      requireScaleCovers(GraphBuilder::of(grad), of_axis.scales[0], shape[axis],
                         grad.shape()[axis]);
    }
    result = TransposedResize(result, axis, shape[axis], of_axis).run();
  }
  return cast(result, grad.dtype());
}

}  // namespace fusewright
