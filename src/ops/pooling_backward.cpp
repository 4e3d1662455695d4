// The backward passes of pooling. Each input element looks at the windows that may contain it.
//
// Along one axis, position p is at q = p + padding among the padded positions. The last window that
// starts at or before it is q / stride, and only that one and a few before it can reach so far.
#include "fusewright/gradients.h"
#include "llvm/ADT/STLExtras.h"
#include "ops/operands.h"
#include "ops/pooled_axes.h"
#include "ops/taps.h"
#include "sizes/extent_algebra.h"
#include "support/checked_math.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fusewright {
namespace {

/// A value with the shape of the pool's input, whose elements are never read.
Value standInForInput(std::string_view op, const Value& grad, const Shape& input_size) {
  if (input_size.empty() || grad.rank() != std::ssize(input_size) + 2)
    throwUserError(
        "{} needs a gradient [N, C, spatial axes...] and an input size for each spatial axis, but "
        "{} has rank {} and the input size is {}",
        op, labelOf(grad), grad.rank(), extentsText(input_size));
  Shape shape = grad.shape();
  llvm::copy(input_size, shape.begin() + 2);
  return broadcast(GraphBuilder::of(grad).addConstant(false, DType::Bool, false), shape);
}

std::vector<PooledAxis> axesOfGradient(std::string_view op, const Value& grad, const Value& input,
                                       const PoolWindows& windows) {
  std::vector<PooledAxis> axes = pooledAxesOf(op, input, windows);
  for (const PooledAxis& pooled : axes) {
    GraphBuilder::of(grad).require(grad.shape()[pooled.axis], Requirement::Relation::Equal,
                                   pooled.count,
                                   fmt::format("{} needs an element for each window along axis {}",
                                               labelOf(grad), pooled.axis));
  }
  return axes;
}

int64_t windowsPerElement(const PooledAxis& pooled) {
  return ceilDiv(pooled.span(), pooled.stride);
}

/// Turns an axis of windows into one of input positions, and appends an axis for the windows that
/// may contain each position, earliest first. A window that does not exist gives 0.
Value candidateWindows(const Value& x, const PooledAxis& pooled) {
  const int64_t taps = windowsPerElement(pooled);
  const Extent starts = (pooled.before + pooled.length + pooled.stride - 1) / pooled.stride;
  const Value padded = pad(x, pooled.axis, taps - 1, starts - x.shape()[pooled.axis]);
  const Value candidates = unfold(padded, pooled.axis, taps, 1);
  return narrow(repeatedAlong(candidates, pooled.axis, pooled.stride), pooled.axis, pooled.before,
                pooled.length);
}

/// For each position along the axis, the sum of the windows that contain it.
Value sumOfContainingWindows(const Value& x, const PooledAxis& pooled) {
  const Value candidates = candidateWindows(x, pooled);
  if (pooled.dilation == 1 && pooled.size % pooled.stride == 0)
    return sumOverLastAxes({candidates}, 1, [](llvm::ArrayRef<Value> tap) { return tap[0]; });

  GraphBuilder& builder = GraphBuilder::of(x);
  const int64_t taps = windowsPerElement(pooled);
  const Value phase = (builder.addIota(pooled.length) + pooled.before) % pooled.stride;
  const Value offset = withTrailingAxes(phase, x.rank() - pooled.axis) +
                       (taps - 1 - builder.addIota(taps)) * pooled.stride;
  const Value contains = (offset < pooled.span()) & (offset % pooled.dilation == 0);
  return sumOverLastAxes({candidates, contains}, 1,
                         [](llvm::ArrayRef<Value> tap) { return where(tap[1], tap[0], 0); });
}

/// Window i covers the positions from floor(i * length / count) up to ceil((i + 1) * length /
/// count). So position p is in those from floor(p * count / length) on.
Value spreadAdaptiveMeans(const Value& grad, int axis, const Extent& length) {
  const Extent count = grad.shape()[axis];
  if (const std::optional<Extent> size = divideExactly(length, count))
    return repeatedAlong(grad / *size, axis, *size);
  GraphBuilder& builder = GraphBuilder::of(grad);
  const Value position = unsqueeze(builder.addIota(length), 1);
  const Value window =
      floorDivide(position * count, length) + builder.addIota((count + length - 1) / length + 1);
  const Value start = floorDivide(window * length, count);
  const Value end = floorDivide((window + 1) * length + (count - 1), count);
  const Value weights = where(start <= position, 1 / cast(end - start, grad.dtype()), 0);
  return weightedTaps(grad, axis, minimum(window, count - 1), weights);
}

}  // namespace

Value maxPoolBackward(const Value& grad, const Value& indices, const Shape& input_size,
                      const PoolWindows& windows) {
  const char* op = "max_pool_backward";
  if (categoryOf(indices.dtype()) != Category::Integer)
    throwUserError("the indices of {} must be integers, but {} is {}", op, labelOf(indices),
                   dtypeName(indices.dtype()));
  const Value input = standInForInput(op, grad, input_size);
  const DType wide = widenedGradient(op, grad).dtype();
  // A masked load gives the padding's zeros by itself, so the cast comes after the padding.
  Value gradients = grad;
  Value winners = broadcast(GraphBuilder::of({grad, indices}).adopt(indices), grad.shape());
  for (const PooledAxis& pooled : axesOfGradient(op, grad, input, windows)) {
    gradients = candidateWindows(gradients, pooled);
    winners = candidateWindows(winners, pooled);
  }
  const int rank = static_cast<int>(input_size.size());
  const Value flat = reshape(GraphBuilder::of(grad).addIota(productOf(input_size)), input_size);
  const auto if_it_won = [&](llvm::ArrayRef<Value> tap) {
    const Value has_won = tap[1] == withTrailingAxes(flat, tap[1].rank() - grad.rank());
    return where(has_won, cast(tap[0], wide), 0);
  };
  return cast(sumOverLastAxes({gradients, winners}, rank, if_it_won), grad.dtype());
}

Value avgPoolBackward(const Value& grad, const Shape& input_size, const PoolWindows& windows,
                      bool count_include_pad, const OptionalValue& divisor_override) {
  const char* op = "avg_pool_backward";
  const Value input = standInForInput(op, grad, input_size);
  const std::vector<PooledAxis> axes = axesOfGradient(op, grad, input, windows);
  Value shares = widenedGradient(op, grad) /
                 poolDivisor(op, input, windows, count_include_pad, divisor_override);
  for (const PooledAxis& pooled : llvm::reverse(axes))
    shares = sumOfContainingWindows(shares, pooled);
  return cast(shares, grad.dtype());
}

Value adaptiveAvgPoolBackward(const Value& grad, const Shape& input_size) {
  const char* op = "adaptive_avg_pool_backward";
  const Shape shape = standInForInput(op, grad, input_size).shape();
  Value shares = widenedGradient(op, grad);
  for (int axis = grad.rank() - 1; axis >= 2; --axis) {
    for (const Extent& extent : {shape[axis], grad.shape()[axis]})
      GraphBuilder::of(grad).require(1, Requirement::Relation::AtMost, extent,
                                     fmt::format("a spatial axis of {} is empty", op));
    shares = spreadAdaptiveMeans(shares, axis, shape[axis]);
  }
  return cast(shares, grad.dtype());
}

}  // namespace fusewright
