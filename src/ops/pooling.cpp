// Max, average and Lp pooling, over sliding windows and adaptive ones.
//
// A small window is unrolled: each of its offsets is a shifted view of the input, and elementwise
// ops combine the views. That keeps the input's layout, and fuses as any elementwise op does. A
// large window gets axes of its own, which a reduction covers.
#include "fusewright/pooling.h"

#include <cmath>

#include "ir/type_rules.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "ops/casts.h"
#include "ops/operands.h"
#include "ops/pooled_axes.h"
#include "sizes/extent_algebra.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fusewright {
namespace {

using Relation = Requirement::Relation;

// Each element of an unrolled window is a load of its own.
constexpr int64_t max_unrolled_window = 25;

// The batch and the channels come before the spatial axes.
constexpr int first_spatial_axis = 2;

int spatialRankOf(std::string_view op, const Value& x) {
  if (x.rank() <= first_spatial_axis)
    throwUserError(
        "{} needs the shape [N, C, spatial axes...], but {} has rank {}; add axes with unsqueeze",
        op, labelOf(x), x.rank());
  return x.rank() - first_spatial_axis;
}

Extent windowCount(const PooledAxis& pooled, bool ceil_mode) {
  const Extent room = pooled.before + pooled.length + pooled.after - pooled.span();
  if (!ceil_mode) return room / pooled.stride + 1;
  const Extent last_partial = (room + pooled.stride - 1) / pooled.stride;
  const Extent last_that_starts_inside = (pooled.before + pooled.length - 1) / pooled.stride;
  return min(last_partial, last_that_starts_inside) + 1;
}

PooledAxis checkedPooledAxis(const Value& x, const PoolWindows& windows, int number) {
  const int rank = x.rank() - first_spatial_axis;
  const auto& strides = windows.stride.empty() ? windows.kernel_size : windows.stride;
  const Shape& after = windows.padding_after.empty() ? windows.padding : windows.padding_after;
  PooledAxis pooled{.axis = first_spatial_axis + number,
                    .length = x.shape()[first_spatial_axis + number],
                    .size = numberForAxis("kernel size", windows.kernel_size, number, rank, 1),
                    .stride = numberForAxis("stride", strides, number, rank, 1),
                    .dilation = numberForAxis("dilation", windows.dilation, number, rank, 1),
                    .before = extentForAxis("padding", windows.padding, number, rank),
                    .after = extentForAxis("padding", after, number, rank)};
  pooled.count = windowCount(pooled, windows.ceil_mode);
  GraphBuilder& builder = GraphBuilder::of(x);
  for (const Extent& amount : {pooled.before, pooled.after})
    builder.require(0, Relation::AtMost, amount, "a pool's padding is negative");
  builder.require(1, Relation::AtMost, pooled.count,
                  fmt::format("the window is longer than axis {} of {} and its padding",
                              pooled.axis, labelOf(x)));
  return pooled;
}

/// The sliding windows of one pool. The methods that take a value take the pool's input, or one of
/// that shape.
class SlidingWindows {
 public:
  SlidingWindows(std::string_view op, const Value& x, const PoolWindows& windows)
      : builder_(GraphBuilder::of(x)),
        ceil_mode_(windows.ceil_mode),
        axes_(pooledAxesOf(op, x, windows)) {}

  bool isUnrolled() const {
    double elements = 1;
    for (const PooledAxis& pooled : axes_) elements *= static_cast<double>(pooled.size);
    return elements <= max_unrolled_window;
  }

  /// The element that every window has at one offset.
  struct ShiftedView {
    Value elements;
    /// What the offset adds to a flat position.
    Extent distance;
  };

  /// One view for each offset within a window, in row-major order.
  std::vector<ShiftedView> shiftedViews(const Value& x, const Value& fill) const {
    std::vector<ShiftedView> views{{padded(x, fill), 0}};
    for (const PooledAxis& pooled : axes_) {
      std::vector<ShiftedView> shifted;
      for (const auto& [elements, distance] : views) {
        for (int64_t offset = 0; offset < pooled.span(); offset += pooled.dilation) {
          shifted.push_back({narrow(elements, pooled.axis, offset, pooled.count, pooled.stride),
                             distance * pooled.length + offset});
        }
      }
      views = std::move(shifted);
    }
    return views;
  }

  /// Has the shape [N, C, windows..., elements of a window...].
  Value unfolded(const Value& x, const Value& fill) const {
    Value windows = padded(x, fill);
    for (const PooledAxis& pooled : axes_) {
      windows = unfold(windows, pooled.axis, pooled.span(), pooled.stride);
      windows = narrow(windows, pooled.axis, 0, pooled.count);
      windows = narrow(windows, -1, 0, pooled.size, pooled.dilation);
    }
    return windows;
  }

  /// The axes of `unfolded` that run through a window's elements.
  Axes elementAxes() const {
    const auto axes = llvm::seq(-static_cast<int>(axes_.size()), 0);
    return {axes.begin(), axes.end()};
  }

  Value sums(const Value& x) const {
    if (!isUnrolled()) return sum(unfolded(x, 0), elementAxes());
    const std::vector<ShiftedView> views = shiftedViews(x, 0);
    Value total = views.front().elements;
    for (const ShiftedView& view : llvm::drop_begin(views)) total = total + view.elements;
    return total;
  }

  /// How many elements of each window lie in the input or, with `counts_padding`, in its padding.
  Value elementCounts(bool counts_padding) const {
    Value counts = builder_.adopt(1);
    for (const PooledAxis& pooled : axes_) counts = counts * countsAlong(pooled, counts_padding);
    return counts;
  }

  // A flat position is row-major among the spatial axes of the input.

  /// The flat position of each window's first element, which may lie in the padding.
  Value corners() const {
    return flatPosition([&](const PooledAxis& pooled) { return starts(pooled); });
  }

  /// The flat position of each window's first element that is not padding.
  Value firstInside() const {
    return flatPosition([&](const PooledAxis& pooled) {
      const Value start = starts(pooled);
      return where(start < 0, start % pooled.dilation, start);
    });
  }

  /// The flat position of element `number` of each window, counted in row-major order.
  Value positionOfElement(const Value& number) const {
    return flatPosition([&](const PooledAxis& pooled) {
      Extent inner_elements = 1;
      for (const PooledAxis& inner : axes_) {
        if (inner.axis > pooled.axis) inner_elements = inner_elements * inner.size;
      }
      const Value index = floorDivide(number, inner_elements) % pooled.size;
      return starts(pooled) + index * pooled.dilation;
    });
  }

 private:
  Value padded(Value x, const Value& fill) const {
    for (const PooledAxis& pooled : llvm::reverse(axes_)) {
      // A partial window ends less than one stride beyond the padding.
      const int64_t overhang = ceil_mode_ ? pooled.stride - 1 : 0;
      x = pad(x, pooled.axis, pooled.before, pooled.after + overhang, fill);
    }
    return x;
  }

  /// The coordinate of each window's first element, shaped to broadcast against the result.
  Value starts(const PooledAxis& pooled) const {
    const Value coordinates = builder_.addIota(pooled.count) * pooled.stride - pooled.before;
    return withTrailingAxes(coordinates, axes_.back().axis - pooled.axis);
  }

  Value flatPosition(llvm::function_ref<Value(const PooledAxis&)> coordinate_along) const {
    Value position = coordinate_along(axes_.front());
    for (const PooledAxis& pooled : llvm::drop_begin(axes_))
      position = position * pooled.length + coordinate_along(pooled);
    return position;
  }

  Value countsAlong(const PooledAxis& pooled, bool counts_padding) const {
    const bool has_padding = pooled.before != 0 || pooled.after != 0;
    if (!ceil_mode_ && (counts_padding || !has_padding)) return pooled.size;
    const Extent low = counts_padding ? 0 - pooled.before : 0;
    const Extent high = counts_padding ? pooled.length + pooled.after : pooled.length;
    const Value start = starts(pooled);
    const Value end = minimum(start + pooled.span(), high);
    const Value begin = maximum(start, low);
    if (pooled.dilation == 1) return end - begin;
    const auto elements_before = [&](const Value& bound) {
      return floorDivide(bound - start + (pooled.dilation - 1), pooled.dilation);
    };
    return elements_before(end) - elements_before(begin);
  }

  GraphBuilder& builder_;
  bool ceil_mode_;
  std::vector<PooledAxis> axes_;
};

/// x in a dtype that has a least value to pad with. Floats of 8 bits or fewer may lack -inf.
Value comparableInput(std::string_view op, const Value& x) {
  checkNotComplex(op, x);
  return isNarrowFloat(x.dtype()) && bitsOf(x.dtype()) <= 8 ? cast(x, DType::F32) : x;
}

Value leastValueOf(DType dtype) {
  return Value(identityOf(Combiner::Max, 0, dtype));
}

std::pair<Value, Value> unrolledMaxima(const Value& x, const SlidingWindows& windows) {
  const Value least = leastValueOf(x.dtype());
  const Value corner = windows.corners();
  Value best = castToTensor(GraphBuilder::of(x), least, x.dtype());
  // Padding never wins, so a window whose elements all equal it keeps this position.
  Value position = windows.firstInside();
  for (const auto& [elements, distance] : windows.shiftedViews(x, least)) {
    const Value wins = (elements > best) | isNan(elements);
    best = maximum(best, elements);
    position = where(wins, corner + distance, position);
  }
  return {best, position};
}

std::pair<Value, Value> reducedMaxima(const Value& x, const SlidingWindows& windows) {
  const Value least = leastValueOf(x.dtype());
  const Value unfolded = windows.unfolded(x, least);
  const Value best = amax(unfolded, windows.elementAxes());
  const Value elements = flatten(unfolded, x.rank());
  const Value numbers = GraphBuilder::of(x).addIota(elements.shape().back());
  const Value last_nan = amax(where(isNan(elements), numbers, -1), {-1});
  const Value winner = where(last_nan >= 0, last_nan, argmax(elements, -1));
  // If all of a window's elements equal the padding, argmax may have chosen the padding.
  return {best, where(best == least, windows.firstInside(), windows.positionOfElement(winner))};
}

/// x in the dtype that its sums are computed in.
Value summableInput(std::string_view op, const Value& x) {
  checkFloat(op, x);
  return cast(x, computeTypeOf(x.dtype()));
}

/// The windows of an adaptive pool. Window i of an axis covers the positions from
/// floor(i * length / count) up to ceil((i + 1) * length / count).
struct AdaptiveWindows {
  /// Each spatial axis is split in two: the windows, and the elements of a window.
  Value elements;
  Axes element_axes;
  /// How many elements each window has. It broadcasts against the result.
  Value sizes;
};

/// `fill` makes up the windows of an axis to one length.
AdaptiveWindows adaptiveWindows(std::string_view op, const Value& x, const Shape& output_size,
                                const Value& fill) {
  const int rank = spatialRankOf(op, x);
  GraphBuilder& builder = GraphBuilder::of(x);
  AdaptiveWindows windows{x, {}, builder.adopt(1)};
  for (const int number : llvm::seq(rank)) {
    const Extent length = x.shape()[first_spatial_axis + number];
    const Extent count = extentForAxis("output size", output_size, number, rank);
    builder.require(1, Relation::AtMost, count, fmt::format("{} needs at least one window", op));
    builder.require(1, Relation::AtMost, length,
                    fmt::format("a spatial axis of {} is empty", labelOf(x)));
    // The spatial axes before this one are split already.
    const int axis = first_spatial_axis + 2 * number;
    const int later_axes = rank - 1 - number;
    windows.element_axes.push_back(axis + 1);
    if (const std::optional<Extent> size = divideExactly(length, count)) {
      windows.elements = unflatten(windows.elements, axis, {count, *size});
      windows.sizes = windows.sizes * *size;
      continue;
    }
    const Value numbers = builder.addIota(count);
    const Value starts = floorDivide(numbers * length, count);
    const Value sizes = floorDivide((numbers + 1) * length + (count - 1), count) - starts;
    const Extent longest = (length + count - 1) / count + 1;
    const Value offsets = builder.addIota(longest);
    const Value positions = minimum(unsqueeze(starts, 1) + offsets, length - 1);
    const Value picked =
        unflatten(indexSelect(windows.elements, axis, flatten(positions)), axis, {count, longest});
    const Value is_inside = offsets < unsqueeze(sizes, 1);
    windows.elements = where(withTrailingAxes(is_inside, later_axes), picked, fill);
    windows.sizes = windows.sizes * withTrailingAxes(sizes, later_axes);
  }
  return windows;
}

}  // namespace

std::vector<PooledAxis> pooledAxesOf(std::string_view op, const Value& x,
                                     const PoolWindows& windows) {
  std::vector<PooledAxis> axes;
  for (const int number : llvm::seq(spatialRankOf(op, x)))
    axes.push_back(checkedPooledAxis(x, windows, number));
  return axes;
}

Value poolDivisor(std::string_view op, const Value& x, const PoolWindows& windows,
                  bool count_include_pad, const OptionalValue& divisor_override) {
  if (!divisor_override) return SlidingWindows(op, x, windows).elementCounts(count_include_pad);
  checkRankZero("the divisor", *divisor_override);
  checkNotComplex(op, *divisor_override);
  return *divisor_override;
}

std::pair<Value, Value> maxPoolWithIndices(const Value& x, const PoolWindows& windows) {
  const SlidingWindows sliding("max_pool", x, windows);
  const Value input = comparableInput("max_pool", x);
  const auto [maxima, positions] =
      sliding.isUnrolled() ? unrolledMaxima(input, sliding) : reducedMaxima(input, sliding);
  return {cast(maxima, x.dtype()), positions};
}

Value maxPool(const Value& x, const PoolWindows& windows) {
  return maxPoolWithIndices(x, windows).first;
}

Value avgPool(const Value& x, const PoolWindows& windows, bool count_include_pad,
              const OptionalValue& divisor_override) {
  const SlidingWindows sliding("avg_pool", x, windows);
  const Value sums = sliding.sums(summableInput("avg_pool", x));
  const Value divisor = poolDivisor("avg_pool", x, windows, count_include_pad, divisor_override);
  return cast(sums / divisor, x.dtype());
}

Value lpPool(const Value& x, double p, const PoolWindows& windows) {
  if (!std::isfinite(p) || p <= 0)
    throwUserError("the p of lp_pool is {}, but must be positive and finite", p);
  const SlidingWindows sliding("lp_pool", x, windows);
  const Value powers = pow(abs(summableInput("lp_pool", x)), p);
  return cast(pow(sliding.sums(powers), 1 / p), x.dtype());
}

Value adaptiveAvgPool(const Value& x, const Shape& output_size) {
  const char* op = "adaptive_avg_pool";
  const AdaptiveWindows windows = adaptiveWindows(op, summableInput(op, x), output_size, 0);
  return cast(sum(windows.elements, windows.element_axes) / windows.sizes, x.dtype());
}

Value adaptiveMaxPool(const Value& x, const Shape& output_size) {
  const char* op = "adaptive_max_pool";
  const Value input = comparableInput(op, x);
  const AdaptiveWindows windows =
      adaptiveWindows(op, input, output_size, leastValueOf(input.dtype()));
  return cast(amax(windows.elements, windows.element_axes), x.dtype());
}

}  // namespace fusewright
