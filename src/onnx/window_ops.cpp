// Convolutions and pooling: the ops with sliding windows.
#include <algorithm>
#include <utility>

#include "fusewright/pooling.h"
#include "onnx/ops.h"
#include "onnx/tensors.h"

namespace fusewright::onnx {
namespace {

int smallNumber(int64_t number) {
  require(std::in_range<int>(number), "an attribute is too large");
  return static_cast<int>(number);
}

/// An attribute that is a list of `count` numbers, which default to `otherwise`.
std::vector<int> perAxis(const Node& node, const char* name, size_t count, int otherwise) {
  const Integers values = node.find<Integers>(name).value_or(Integers(count, otherwise));
  if (values.size() != count) throwUserError("its attribute '{}' needs {} numbers", name, count);
  std::vector<int> numbers(count);
  std::ranges::transform(values, numbers.begin(), smallNumber);
  return numbers;
}

std::string autoPadOf(const Node& node) {
  std::string mode = node.text("auto_pad", "NOTSET");
  require(std::set<std::string>{"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}.contains(mode),
          "its auto_pad must be NOTSET, VALID, SAME_UPPER or SAME_LOWER");
  return mode;
}

/// The attributes that convolutions and pools share. Each list has an entry for each spatial axis.
struct WindowAttributes {
  std::vector<int> strides;
  std::vector<int> dilations;
  Shape padding_before;
  Shape padding_after;
};

/// Reads the attributes for windows of the shape `kernel` over the node's first input, which is [N,
/// C, spatial axes...].
WindowAttributes windowAttributesOf(const Node& node, const Shape& kernel) {
  const Shape lengths = extentsBetween(node[0], 2, node[0].rank());
  const size_t count = lengths.size();
  require(count > 0 && kernel.size() == count, "its window needs a size for each spatial axis");
  const std::vector<int> pads = perAxis(node, "pads", 2 * count, 0);
  const auto middle = pads.begin() + std::ssize(lengths);
  WindowAttributes window{.strides = perAxis(node, "strides", count, 1),
                          .dilations = perAxis(node, "dilations", count, 1),
                          .padding_before = Shape(pads.begin(), middle),
                          .padding_after = Shape(middle, pads.end())};
  require(std::ranges::min(window.strides) > 0 && std::ranges::min(window.dilations) > 0,
          "its strides and dilations must be positive");
  const std::string mode = autoPadOf(node);
  if (!mode.starts_with("SAME")) return window;

  // SAME pads an axis so that it has ceil(length / stride) windows.
  for (size_t axis = 0; axis < count; ++axis) {
    const int stride = window.strides[axis];
    const Extent last_start = (lengths[axis] - 1) / stride * stride;
    const Extent span = (kernel[axis] - 1) * window.dilations[axis] + 1;
    const Extent total = max(last_start + span - lengths[axis], 0);
    window.padding_before[axis] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    window.padding_after[axis] = total - window.padding_before[axis];
  }
  return window;
}

Value convolve(const Node& node, Value x, const Value& weight, const OptionalValue& bias) {
  const WindowAttributes window =
      windowAttributesOf(node, extentsBetween(weight, 2, weight.rank()));
  std::vector<int> padding;
  for (int number = 0; number < std::ssize(window.strides); ++number) {
    // The builder's convolution pads both ends alike, and by a constant. A pad does the rest.
    const Extent& before = window.padding_before[number];
    const Extent& after = window.padding_after[number];
    const int64_t both = std::min(before.constant().value_or(0), after.constant().value_or(0));
    if (before != both || after != both) x = pad(x, 2 + number, before - both, after - both);
    padding.push_back(smallNumber(both));
  }
  return convolution(x, weight, bias, window.strides, padding, window.dilations,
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

PoolWindows poolWindowsOf(const Node& node) {
  const auto kernel = node.required<Integers>("kernel_shape");
  const WindowAttributes window = windowAttributesOf(node, {kernel.begin(), kernel.end()});
  return {.kernel_size = perAxis(node, "kernel_shape", kernel.size(), 1),
          .stride = window.strides,
          .padding = window.padding_before,
          .dilation = window.dilations,
          // With auto_pad, the specification gives the same shape in both modes.
          .ceil_mode = node.flag("ceil_mode") && autoPadOf(node) == "NOTSET",
          .padding_after = window.padding_after};
}

/// Turns row-major positions among axes of these lengths into column-major ones.
Value columnMajor(Value position, const Shape& lengths) {
  Value transposed = position % lengths.back();
  for (size_t axis = lengths.size() - 1; axis > 0; --axis) {
    position = floorDivide(position, lengths[axis]);
    transposed = transposed * lengths[axis - 1] + position % lengths[axis - 1];
  }
  return transposed;
}

std::vector<Value> importMaxPool(const Node& node) {
  const Value x = node[0];
  auto [maxima, positions] = maxPoolWithIndices(x, poolWindowsOf(node));
  if (!node.wants(1)) return {maxima};
  const Shape lengths = extentsBetween(x, 2, x.rank());
  if (node.flag("storage_order")) positions = columnMajor(positions, lengths);
  // ONNX counts through the whole input, and the composite through one channel.
  const Shape channels = extentsBetween(x, 0, 2);
  const Value channel =
      reshape(node.builder.iota(productOf(channels)), joined(channels, Shape(lengths.size(), 1)));
  return {maxima, channel * productOf(lengths) + positions};
}

double normOrderOf(const Node& node) {
  return static_cast<double>(node.integer("p", 2));
}

Axes spatialAxes(const Node& node) {
  require(node[0].rank() > 2, "its input needs a spatial axis");
  return axesBetween(2, node[0].rank());
}

Value globalLpPool(const Node& node) {
  const double p = normOrderOf(node);
  const Value powers = pow(abs(widened(node[0])), p);
  return cast(pow(sum(powers, spatialAxes(node), true), 1 / p), node[0].dtype());
}

}  // namespace

void addWindowOps(OpTable& ops) {
  ops["AveragePool"] = [](const Node& node) {
    return avgPool(node[0], poolWindowsOf(node), node.flag("count_include_pad"));
  };
  ops["Conv"] = floatConvolution;
  ops["ConvInteger"] = integerConvolution;
  ops["GlobalAveragePool"] = [](const Node& node) {
    return mean(node[0], spatialAxes(node), true);
  };
  ops["GlobalLpPool"] = globalLpPool;
  ops["GlobalMaxPool"] = [](const Node& node) { return amax(node[0], spatialAxes(node), true); };
  ops["LpPool"] = [](const Node& node) {
    return lpPool(node[0], normOrderOf(node), poolWindowsOf(node));
  };
  ops["MaxPool"] = importMaxPool;
}

}  // namespace fusewright::onnx
