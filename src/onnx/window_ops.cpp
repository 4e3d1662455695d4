// Convolutions and pooling: the ops with sliding windows.
#include <algorithm>
#include <cmath>
#include <utility>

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
  require(std::set<std::string>{"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}.contains(mode),
          "its auto_pad must be NOTSET, VALID, SAME_UPPER or SAME_LOWER");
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
  const std::vector<Slide>& slides() const { return slides_; }
  /// Of the elements within a window.
  Axes inner() const { return axesBetween(-rank(), 0); }

  /// [N, C, windows..., elements...]. `beyond` fills what a partial window has past the padding.
  Value of(Value x, const Value& padding, const Value& beyond) const {
    for (int number = 0; number < rank(); ++number) {
      const Slide& slide = slides_[number];
      const int axis = 2 + number;
      if (slide.before != 0 || slide.after != 0)
        x = pad(x, axis, slide.before, slide.after, padding);
    }
    // All the padding comes first: what is beyond it on one axis is so beside that of another too.
    for (int number = 0; number < rank(); ++number) {
      const Slide& slide = slides_[number];
      const int axis = 2 + number;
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

int smallNumber(int64_t number) {
  require(std::in_range<int>(number), "an attribute is too large");
  return static_cast<int>(number);
}

Value convolve(const Node& node, Value x, const Value& w, const OptionalValue& bias) {
  const Windows windows(node, extentsBetween(w, 2, w.rank()));
  std::vector<int> strides;
  std::vector<int> padding;
  std::vector<int> dilations;
  for (int axis = 2; const Slide& slide : windows.slides()) {
    // The op pads both ends alike, and by a constant.
    const int64_t both =
        std::min(slide.before.constant().value_or(0), slide.after.constant().value_or(0));
    if (slide.before != both || slide.after != both)
      x = pad(x, axis, slide.before - both, slide.after - both);
    strides.push_back(smallNumber(slide.stride));
    padding.push_back(smallNumber(both));
    dilations.push_back(smallNumber(slide.dilation));
    ++axis;
  }
  return convolution(x, w, bias, strides, padding, dilations,
                     smallNumber(node.integer("group", 1)));
}

Value floatConvolution(const Node& node) {
  const std::optional<Tensor>& known = node.item(1).constant;
  const Value filters = known && known->shape().size() > 2
                            ? filtersOf(node.builder, node.source.inputs[1], *known)
                            : node[1];
  return convolve(node, node[0], filters, node.optional(2));
}

Value integerConvolution(const Node& node) {
  const OptionalValue zero =
      node.has(3) ? OptionalValue(along(node[3], 0, node[1].rank())) : std::nullopt;
  return convolve(node, centred(node[0], node.optional(2)), centred(node[1], zero), std::nullopt);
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
  const Value largest = amax(elements, windows.inner());
  const Value y = cast(largest, node[0].dtype());
  if (!node.wants(1)) return {y};
  const Value indices = flatten(windows.of(places(node, windows), -1, -1), -windows.rank());
  // In a window of -inf the padding ties with the elements, and must not win.
  const Value best = where(unsqueeze(largest == -HUGE_VAL, -1), argmax(indices >= 0, -1, true),
                           argmax(flatten(elements, -windows.rank()), -1, true));
  return {y, select(gather(indices, -1, best), -1, 0)};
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
  ops["Conv"] = floatConvolution;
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
