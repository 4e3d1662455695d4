// Convolutions and pooling: the ops with sliding windows.
#include <algorithm>
#include <utility>

#include "fusewright/pooling.h"
#include "fusewright/transposed_convolution.h"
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

/// The attributes for `count` spatial axes, as they are without auto_pad.
WindowAttributes listedWindowAttributes(const Node& node, size_t count) {
  require(count > 0, "its input needs a spatial axis");
  const std::vector<int> pads = perAxis(node, "pads", 2 * count, 0);
  const auto middle = pads.begin() + static_cast<ptrdiff_t>(count);
  WindowAttributes window{.strides = perAxis(node, "strides", count, 1),
                          .dilations = perAxis(node, "dilations", count, 1),
                          .padding_before = Shape(pads.begin(), middle),
                          .padding_after = Shape(middle, pads.end())};
  require(std::ranges::min(window.strides) > 0 && std::ranges::min(window.dilations) > 0,
          "its strides and dilations must be positive");
  return window;
}

/// Reads the attributes for windows of the shape `kernel` over the node's first input, which is [N,
/// C, spatial axes...].
WindowAttributes windowAttributesOf(const Node& node, const Shape& kernel) {
  const Shape lengths = extentsBetween(node[0], 2, node[0].rank());
  const size_t count = lengths.size();
  require(count > 0 && kernel.size() == count, "its window needs a size for each spatial axis");
  WindowAttributes window = listedWindowAttributes(node, count);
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

/// The output's extent for each spatial axis of ConvTranspose, if the node gives those in any way.
std::optional<Shape> givenOutputShape(const Node& node, const std::vector<int>& strides) {
  const size_t count = strides.size();
  if (const std::optional<Integers> listed = node.find<Integers>("output_shape")) {
    require(listed->size() == count || listed->size() == count + 2,
            "its output_shape needs a number for each spatial axis");
    return Shape(listed->end() - std::ssize(strides), listed->end());
  }
  if (!autoPadOf(node).starts_with("SAME")) return std::nullopt;
  Shape shape = extentsBetween(node[0], 2, node.rank(0));
  for (size_t axis = 0; axis < count; ++axis) shape[axis] = shape[axis] * strides[axis];
  return shape;
}

Value transposedConvolution(const Node& node) {
  require(node.rank(0) > 2 && node.rank(1) == node.rank(0),
          "its input and its filters need the same spatial axes");
  const size_t count = node.rank(0) - 2;
  const WindowAttributes window = listedWindowAttributes(node, count);
  const std::vector<int> extra = perAxis(node, "output_padding", count, 0);
  TransposedWindows windows{.stride = window.strides,
                            .padding = window.padding_before,
                            .dilation = window.dilations,
                            .padding_after = window.padding_after};
  const std::optional<Shape> wanted = givenOutputShape(node, window.strides);
  for (size_t axis = 0; axis < count; ++axis) {
    if (wanted) {
      const Extent reach = (node.shape(1)[2 + axis] - 1) * window.dilations[axis] + 1;
      const Extent full =
          (node.shape(0)[2 + axis] - 1) * window.strides[axis] + reach + extra[axis];
      // An output that is longer than the full one gets its zeros at the end.
      const Extent cut = max(full - (*wanted)[axis], 0);
      windows.padding[axis] = autoPadOf(node) == "SAME_UPPER" ? cut / 2 : cut - cut / 2;
      windows.padding_after[axis] = full - (*wanted)[axis] - windows.padding[axis];
    }
    windows.padding_after[axis] = windows.padding_after[axis] - extra[axis];
  }
  return convolutionTranspose(node[0], node.filters(1), node.optional(2), windows,
                              smallNumber(node.integer("group", 1)));
}

Value columnsToImage(const Node& node) {
  const Shape image = node.extents(1);
  std::vector<int> block;
  for (const int64_t length : node.integers(2)) block.push_back(smallNumber(length));
  const WindowAttributes window = listedWindowAttributes(node, image.size());
  return fold(node[0], image, block,
              {.stride = window.strides,
               .padding = window.padding_before,
               .dilation = window.dilations,
               .padding_after = window.padding_after});
}

/// MaxUnpool. Its indices count through the whole output, as those of MaxPool do through its input.
Value unpool(const Node& node) {
  const auto kernel = node.required<Integers>("kernel_shape");
  require(node.rank(0) == std::ssize(kernel) + 2, "its window needs a size for each spatial axis");
  const WindowAttributes window = listedWindowAttributes(node, kernel.size());
  Shape shape = node.shape(0);
  for (size_t axis = 0; axis < kernel.size(); ++axis)
    shape[2 + axis] = (shape[2 + axis] - 1) * window.strides[axis] + kernel[axis] -
                      window.padding_before[axis] - window.padding_after[axis];
  if (node.has(2)) shape = node.extents(2);
  const Value empty = node.builder.full({productOf(shape)}, 0, node[0].dtype());
  return reshape(indexCopy(empty, 0, flatten(node[1]), flatten(node[0])), shape);
}

/// CausalConvWithState: a depthwise convolution that continues from the samples in its state.
std::vector<Value> causalConvolution(const Node& node) {
  require(node.rank(0) == 3 && node.rank(1) == 3, "its input and its filters need 3 axes");
  const int dilation = smallNumber(node.integer("dilation", 1));
  require(dilation > 0, "its dilation must be positive");
  const Extent length = node.shape(0)[2];
  const Extent taps = node.shape(1)[2];
  const Extent history = (taps - 1) * dilation;
  const Value samples =
      node.has(3)
          ? cat({broadcast(node[3], joined(extentsBetween(node[0], 0, 2), {history})), node[0]}, 2)
          : pad(node[0], 2, history, 0);
  const Value state = narrow(samples, 2, length, history);
  if (length == 0) return {node[0], state};

  const Value windows = narrow(unfold(samples, 2, history + 1, 1), 3, 0, taps, dilation);
  Value y = sum(widened(windows) * widened(node[1]), {3});
  if (node.has(2)) y = y + along(widened(node[2]), 1, 3);
  const std::string activation = node.text("activation", "none");
  require(activation == "none" || activation == "silu" || activation == "swish",
          "its activation must be none, silu or swish");
  return {cast(activation == "none" ? y : silu(y), node[0].dtype()), state};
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

ConvolutionInput convolutionInput(const Node& node, const Value& x, const Value& filters,
                                  const Value& fill) {
  const WindowAttributes window =
      windowAttributesOf(node, extentsBetween(filters, 2, filters.rank()));
  ConvolutionInput input{.x = x,
                         .strides = window.strides,
                         .dilations = window.dilations,
                         .groups = smallNumber(node.integer("group", 1))};
  for (int number = 0; number < std::ssize(window.strides); ++number) {
    // The builder's convolution pads both ends alike, and by a constant. A pad does the rest.
    const Extent& before = window.padding_before[number];
    const Extent& after = window.padding_after[number];
    const int64_t both = std::min(before.constant().value_or(0), after.constant().value_or(0));
    if (before != both || after != both)
      input.x = pad(input.x, 2 + number, before - both, after - both, fill);
    input.padding.push_back(smallNumber(both));
  }
  return input;
}

void addWindowOps(OpTable& ops) {
  ops["AveragePool"] = [](const Node& node) {
    return avgPool(node[0], poolWindowsOf(node), node.flag("count_include_pad"));
  };
  ops["CausalConvWithState"] = causalConvolution;
  ops["Col2Im"] = columnsToImage;
  ops["Conv"] = [](const Node& node) {
    const Value filters = node.filters(1);
    const ConvolutionInput input = convolutionInput(node, node[0], filters, 0);
    return convolution(input.x, filters, node.optional(2), input.strides, input.padding,
                       input.dilations, input.groups);
  };
  ops["ConvTranspose"] = transposedConvolution;
  ops["GlobalAveragePool"] = [](const Node& node) {
    return mean(node[0], spatialAxes(node), true);
  };
  ops["GlobalLpPool"] = globalLpPool;
  ops["GlobalMaxPool"] = [](const Node& node) { return amax(node[0], spatialAxes(node), true); };
  ops["LpPool"] = [](const Node& node) {
    return lpPool(node[0], normOrderOf(node), poolWindowsOf(node));
  };
  ops["MaxPool"] = importMaxPool;
  ops["MaxUnpool"] = unpool;
}

}  // namespace fusewright::onnx
