// convolutionTranspose and fold.
//
// A transposed convolution with a stride is a matmul, which gives each input element its window,
// and then a sum of the windows where they overlap. That multiplies none of the zeros which a
// convolution over a spread-out input would.
#include "fusewright/transposed_convolution.h"

#include "llvm/ADT/Sequence.h"
#include "ops/operands.h"
#include "ops/products.h"
#include "sizes/extent_algebra.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fusewright {
namespace {

using Relation = Requirement::Relation;

// Up to this many overlapping windows are added elementwise. More take a reduction.
constexpr int64_t max_unrolled_overlaps = 8;

/// TransposedWindows for one axis.
struct Placement {
  Placement(const TransposedWindows& windows, int axis, int axes)
      : stride(numberForAxis("stride", windows.stride, axis, axes, 1)),
        dilation(numberForAxis("dilation", windows.dilation, axis, axes, 1)),
        before(extentForAxis("padding", windows.padding, axis, axes)),
        after(windows.padding_after.empty()
                  ? before
                  : extentForAxis("padding_after", windows.padding_after, axis, axes)) {}

  Extent reachOf(const Extent& size) const { return (size - 1) * dilation + 1; }

  int stride;
  int dilation;
  Extent before;
  Extent after;
};

/// The elements of the axis from `start` on, with zeros wherever those lie outside x.
Value cutOut(const Value& x, int axis, const Extent& start, const Extent& length) {
  const Extent before = max(0 - start, 0);
  const Extent after = max(start + length - x.shape()[axis], 0);
  const Value padded = before == 0 && after == 0 ? x : pad(x, axis, before, after);
  return narrow(padded, axis, max(start, 0), length);
}

/// Sums x over the axis after `axis`, with part j moved j places along `axis`.
Value sumShifted(const Value& x, int axis) {
  const Extent count = x.shape()[axis];
  const Extent parts = x.shape()[axis + 1];
  const Extent length = count + parts - 1;
  const int64_t known = parts.constant().value_or(max_unrolled_overlaps + 1);
  if (known > max_unrolled_overlaps) {
    // Rows that are read as one element shorter than they are each start one place further right.
    const Value rows =
        flatten(pad(transpose(x, axis, axis + 1), axis + 1, 0, parts), axis, axis + 1);
    return sum(unflatten(narrow(rows, axis, 0, parts * length), axis, {parts, length}), {axis});
  }
  OptionalValue total;
  for (int64_t part = 0; part < known; ++part) {
    const Value term = cutOut(select(x, axis + 1, part), axis, -part, length);
    total = total ? *total + term : term;
  }
  return *total;
}

/// `axis` counts windows, and the next axis their elements. One axis of this length replaces both.
Value overlapAdd(Value x, int axis, const Placement& placement, const Extent& length) {
  const Extent reach = placement.reachOf(x.shape()[axis + 1]);
  if (placement.dilation > 1)
    x = flatten(pad(unsqueeze(x, axis + 2), axis + 2, 0, placement.dilation - 1), axis + 1,
                axis + 2);
  // Cut into parts of one stride, part j of window i lies on part 0 of window i + j.
  const Extent parts = (reach + placement.stride - 1) / placement.stride;
  x = unflatten(cutOut(x, axis + 1, 0, parts * placement.stride), axis + 1,
                {parts, placement.stride});
  return cutOut(flatten(sumShifted(x, axis), axis, axis + 1), axis, placement.before, length);
}

/// Turns [N, C, windows..., window elements...] into [N, C, lengths...].
Value addWindows(Value x, const Shape& lengths, const TransposedWindows& windows) {
  const int axes = static_cast<int>(lengths.size());
  Axes order{0, 1};
  for (const int axis : llvm::seq(axes)) order.insert(order.end(), {2 + axis, 2 + axes + axis});
  x = permute(x, order);
  for (const int axis : llvm::seq(axes))
    x = overlapAdd(x, 2 + axis, Placement(windows, axis, axes), lengths[axis]);
  return x;
}

Value channelsLast(const Value& x) {
  const auto axes = llvm::seq(x.rank());
  Axes order(axes.begin(), axes.end());
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return permute(x, order);
}

/// The matmul for each group, in at least f32.
Value multiplyGroups(const Value& a, const Value& b) {
  const DType dtype = isNarrowFloat(a.dtype()) ? DType::F32 : a.dtype();
  if (a.shape()[2] == 1) return cast(a, dtype) * cast(b, dtype);
  // A library rearranges a weight ahead of time only if it is one matrix.
  const auto bare = [](const Value& x) { return x.shape()[0] == 1 ? flatten(x, 0, 1) : x; };
  return matmulWith(bare(a), bare(b), {}, {}, /*widen=*/true);
}

/// The window that each element of x adds to the result, as [N, filters, elements of x..., window
/// elements...], in at least f32.
Value windowsOf(const Value& x, const Value& weight, int groups) {
  const Extent depth = weight.shape()[0] / groups;
  // These are [groups, elements of x, depth] and [groups, depth, window elements * filters].
  const Value rows =
      transpose(unflatten(flatten(channelsLast(x), 0, -2), 1, {groups, depth}), 0, 1);
  const Value filters = unflatten(flatten(channelsLast(weight), 1), 0, {groups, depth});
  const Value product = multiplyGroups(rows, filters);

  Shape shape = channelsLast(x).shape();
  shape.pop_back();
  shape.insert(shape.begin(), groups);
  llvm::append_range(shape, llvm::drop_begin(channelsLast(weight).shape()));
  const int last = static_cast<int>(shape.size()) - 1;
  Axes order{1, 0, last};
  llvm::append_range(order, llvm::seq(2, last));
  return flatten(permute(reshape(product, shape), order), 1, 2);
}

/// Without a stride, it is a convolution with the filters flipped, which needs less memory.
Value convolveFlipped(Value x, const Value& weight, const OptionalValue& bias,
                      const TransposedWindows& windows, int groups) {
  const int axes = x.rank() - 2;
  Value filters =
      flatten(transpose(unflatten(weight, 0, {groups, weight.shape()[0] / groups}), 1, 2), 0, 1);
  for (const int axis : llvm::seq(axes)) {
    const Placement placement(windows, axis, axes);
    const Extent margin = placement.reachOf(weight.shape()[2 + axis]) - 1;
    const Extent length = x.shape()[2 + axis] + 2 * margin - placement.before - placement.after;
    x = cutOut(x, 2 + axis, placement.before - margin, length);
    filters = flip(filters, {2 + axis});
  }
  return convolution(x, filters, bias, {1}, {0}, windows.dilation, groups);
}

void checkOperands(const Value& x, const Value& weight, const OptionalValue& bias, int groups) {
  if (x.rank() < 3 || x.rank() > 5 || weight.rank() != x.rank())
    throwUserError(
        "a transposed convolution needs two tensors of rank 3, 4 or 5, but {} has {} and {} has {}",
        labelOf(x), x.rank(), labelOf(weight), weight.rank());
  if (weight.dtype() != x.dtype() || bias.value_or(x).dtype() != x.dtype())
    throwUserError("a transposed convolution needs operands of one dtype");
  if (groups < 1) throwUserError("a convolution needs at least one group, but has {}", groups);
  GraphBuilder& builder = GraphBuilder::of({x, weight});
  const Extent channels = weight.shape()[0];
  builder.require(x.shape()[1], Relation::Equal, channels,
                  fmt::format("{} lacks the channels that {} takes", labelOf(x), labelOf(weight)));
  builder.require(channels, Relation::Equal, channels / groups * groups,
                  fmt::format("the channels of {} make no {} groups", labelOf(weight), groups));
  builder.require(1, Relation::AtMost, productOf(weight.shape()),
                  fmt::format("{} is empty", labelOf(weight)));
}

}  // namespace

Value convolutionTranspose(const Value& x, const Value& weight, const OptionalValue& bias,
                           const TransposedWindows& windows, int groups) {
  checkOperands(x, weight, bias, groups);
  const int axes = x.rank() - 2;
  Shape lengths;
  for (const int axis : llvm::seq(axes)) {
    const Placement placement(windows, axis, axes);
    const Extent full =
        (x.shape()[2 + axis] - 1) * placement.stride + placement.reachOf(weight.shape()[2 + axis]);
    lengths.push_back(full - placement.before - placement.after);
  }
  if (llvm::all_of(windows.stride, [](int stride) { return stride == 1; }))
    return convolveFlipped(x, weight, bias, windows, groups);
  const Value y = addWindows(windowsOf(x, weight, groups), lengths, windows);
  return cast(bias ? y + withTrailingAxes(broadcast(*bias, {y.shape()[1]}), axes) : y, x.dtype());
}

Value fold(const Value& columns, const Shape& output_size, const std::vector<int>& kernel_size,
           const TransposedWindows& windows) {
  if (columns.rank() != 3 || output_size.empty())
    throwUserError("fold needs an output size, and an input of rank 3, but {} has {}",
                   labelOf(columns), columns.rank());
  const int axes = static_cast<int>(output_size.size());
  Shape window;
  Shape counts;
  for (const int axis : llvm::seq(axes)) {
    const Placement placement(windows, axis, axes);
    window.emplace_back(numberForAxis("kernel_size", kernel_size, axis, axes, 1));
    const Extent padded = output_size[axis] + placement.before + placement.after;
    counts.push_back((padded - placement.reachOf(window.back())) / placement.stride + 1);
  }
  const Value wide = isNarrowFloat(columns.dtype()) ? cast(columns, DType::F32) : columns;
  const Value by_channel =
      unflatten(wide, 1, {columns.shape()[1] / productOf(window), productOf(window)});
  const Value arranged = unflatten(unflatten(transpose(by_channel, 2, 3), 3, window), 2, counts);
  return cast(addWindows(arranged, output_size, windows), columns.dtype());
}

}  // namespace fusewright
