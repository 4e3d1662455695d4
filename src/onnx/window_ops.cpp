// Convolutions and pooling, as reductions over sliding windows.
#include <algorithm>
#include <cmath>

#include "onnx/ops.h"
#include "onnx/tensors.h"

namespace fusewright::onnx {
namespace {

/// How windows slide along one spatial axis.
struct Slide {
  Extent size;
  int64_t stride = 1;
  int64_t dilation = 1;
  Extent before;
  Extent after;
  Extent count;

  Extent reach() const { return (size - 1) * dilation + 1; }
};

Integers perAxis(const Node& node, const char* name, size_t count, int64_t otherwise) {
  Integers values = node.find<Integers>(name).value_or(Integers(count, otherwise));
  if (values.size() != count) throwUserError("its attribute '{}' needs {} numbers", name, count);
  return values;
}

void fit(const Node& node, const Extent& length, Slide& slide) {
  const std::string mode = node.text("auto_pad", "NOTSET");
  if (mode.starts_with("SAME")) {
    slide.count = (length + slide.stride - 1) / slide.stride;
    const Extent total = max((slide.count - 1) * slide.stride + slide.reach() - length, 0);
    slide.before = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    slide.after = total - slide.before;
    return;
  }
  const Extent room = length + slide.before + slide.after - slide.reach();
  slide.count = room / slide.stride + 1;
  // A last, partial window counts unless it would start in the padding.
  if (node.flag("ceil_mode") && mode != "VALID")
    slide.count =
        min((room + slide.stride - 1) / slide.stride, (length + slide.before - 1) / slide.stride) +
        1;
}

/// Over an input [N, C, spatial axes...].
class Windows {
 public:
  Windows(const Node& node, const Shape& sizes)
      : lengths_(extentsBetween(node[0], 2, node[0].rank())) {
    const size_t count = lengths_.size();
    require(count > 0 && sizes.size() == count, "its window needs a size for each spatial axis");
    const Integers strides = perAxis(node, "strides", count, 1);
    const Integers dilations = perAxis(node, "dilations", count, 1);
    const Integers pads = perAxis(node, "pads", 2 * count, 0);
    for (size_t axis = 0; axis < count; ++axis) {
      require(strides[axis] > 0 && dilations[axis] > 0,
              "its strides and dilations must be positive");
      fit(node, lengths_[axis],
          slides_.emplace_back(
              Slide{sizes[axis], strides[axis], dilations[axis], pads[axis], pads[count + axis]}));
    }
  }

  explicit Windows(const Node& node) : Windows(node, kernelOf(node)) {}

  int rank() const { return static_cast<int>(slides_.size()); }
  const Shape& lengths() const { return lengths_; }
  /// Of the elements within a window.
  Axes inner() const { return axesBetween(-rank(), 0); }

  /// [N, C, windows..., elements...]. `beyond` fills what a partial window has past the padding.
  Value of(Value x, const Value& padding, const Value& beyond) const {
    for (int number = 0; number < rank(); ++number) {
      const Slide& slide = slides_[number];
      const int axis = 2 + number;
      if (slide.before != 0 || slide.after != 0)
        x = pad(x, axis, slide.before, slide.after, padding);
      const Extent lacking =
          max((slide.count - 1) * slide.stride + slide.reach() - x.shape()[axis], 0);
      if (lacking != 0) x = pad(x, axis, 0, lacking, beyond);
      x = narrow(narrow(unfold(x, axis, slide.reach(), slide.stride), axis, 0, slide.count), -1, 0,
                 slide.size, slide.dilation);
    }
    return x;
  }

 private:
  static Shape kernelOf(const Node& node) {
    const auto sizes = node.required<Integers>("kernel_shape");
    return {sizes.begin(), sizes.end()};
  }

  Shape lengths_;
  std::vector<Slide> slides_;
};

/// x and w are in the dtype to multiply in.
Value convolve(const Node& node, const Value& x, const Value& w) {
  const Shape filters = extentsBetween(w, 0, 2);
  const Shape sizes = extentsBetween(w, 2, w.rank());
  const Windows windows(node, sizes);
  const Extent groups = node.integer("group", 1);
  // [N, groups, filters, channels, windows..., elements...]
  const Value patches = unflatten(windows.of(x, 0, 0), 1, {groups, 1, filters[1]});
  const Value weights = reshape(
      w,
      joined(joined({groups, filters[0] / groups, filters[1]}, Shape(windows.rank(), 1)), sizes));
  Axes axes = windows.inner();
  axes.push_back(3);
  return flatten(sum(patches * weights, axes), 1, 2);
}

Value convolution(const Node& node) {
  const Value y = convolve(node, widened(node[0]), widened(node[1]));
  return cast(node.has(2) ? y + along(widened(node[2]), 1, y.rank()) : y, node[0].dtype());
}

Value integerConvolution(const Node& node) {
  const OptionalValue zero =
      node.has(3) ? OptionalValue(along(node[3], 0, node[1].rank())) : std::nullopt;
  return cast(convolve(node, centred(node[0], node.optional(2)), centred(node[1], zero)),
              DType::I32);
}

/// The place of each element in x, with its spatial axes in the order of the attribute.
Value places(const Node& node, const Windows& windows) {
  const Shape outer = extentsBetween(node[0], 0, 2);
  const Value flat = node.builder.iota(productOf(node[0].shape()));
  if (!node.flag("storage_order")) return reshape(flat, node[0].shape());
  Axes order = axesBetween(0, node[0].rank());
  std::reverse(order.begin() + 2, order.end());
  return permute(
      reshape(flat, joined(outer, {windows.lengths().rbegin(), windows.lengths().rend()})), order);
}

std::vector<Value> maxPool(const Node& node) {
  const Windows windows(node);
  const Value x = isInteger(node[0].dtype()) ? cast(node[0], DType::F32) : node[0];
  const Value elements = windows.of(x, -HUGE_VAL, -HUGE_VAL);
  const Value y = cast(amax(elements, windows.inner()), node[0].dtype());
  if (!node.wants(1)) return {y};
  const Value best = argmax(flatten(elements, -windows.rank()), -1, true);
  return {y, select(gather(flatten(windows.of(places(node, windows), -1, -1), -windows.rank()), -1,
                           best),
                    -1, 0)};
}

Value averagePool(const Node& node) {
  const Windows windows(node);
  const Value x = widened(node[0]);
  const Value ones = node.builder.full(joined({1, 1}, windows.lengths()), 1, x.dtype());
  const Value counts =
      sum(windows.of(ones, node.flag("count_include_pad") ? 1 : 0, 0), windows.inner());
  return cast(sum(windows.of(x, 0, 0), windows.inner()) / counts, node[0].dtype());
}

Value lpNorm(const Node& node, const Value& x, const Axes& axes, bool keepdim) {
  const auto p = static_cast<double>(node.integer("p", 2));
  return cast(pow(sum(pow(abs(widened(x)), p), axes, keepdim), 1 / p), x.dtype());
}

Axes spatialAxes(const Node& node) {
  require(node[0].rank() > 2, "its input needs a spatial axis");
  return axesBetween(2, node[0].rank());
}

}  // namespace

void addWindowOps(OpTable& ops) {
  ops["AveragePool"] = averagePool;
  ops["Conv"] = convolution;
  ops["ConvInteger"] = integerConvolution;
  ops["GlobalAveragePool"] = [](const Node& node) {
    return mean(node[0], spatialAxes(node), true);
  };
  ops["GlobalLpPool"] = [](const Node& node) {
    return lpNorm(node, node[0], spatialAxes(node), true);
  };
  ops["GlobalMaxPool"] = [](const Node& node) { return amax(node[0], spatialAxes(node), true); };
  ops["LpPool"] = [](const Node& node) {
    const Windows windows(node);
    return lpNorm(node, windows.of(node[0], 0, 0), windows.inner(), false);
  };
  ops["MaxPool"] = maxPool;
}

}  // namespace fusewright::onnx
