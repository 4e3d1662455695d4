// Works out the shapes that a model computes, as extents, so that they need no kernels.
#include <algorithm>

#include "onnx/ops.h"
#include "onnx/tensors.h"

namespace fusewright::onnx {
namespace {

using Operands = std::vector<Numbers>;
using MaybeExtent = std::optional<Extent>;

/// Python's rule for a bound of a slice.
int64_t clamped(int64_t bound, int64_t length) {
  return std::clamp<int64_t>(bound < 0 ? bound + length : bound, 0, length);
}

Numbers sliced(Numbers list, int64_t start, int64_t end) {
  Shape& elements = list.elements;
  start = clamped(start, std::ssize(elements));
  elements.resize(std::max(start, clamped(end, std::ssize(elements))));
  elements.erase(elements.begin(), elements.begin() + start);
  return list;
}

/// Whether the extent is at least 0 for all sizes, given that named sizes are.
bool isNeverNegative(const Extent& extent) {
  return max(extent, 0) == extent;
}

/// 1 if the two are always equal, 0 if they never are, and nothing if that depends on the sizes.
MaybeExtent compared(const Extent& a, const Extent& b) {
  if (a == b) return 1;
  if (isNeverNegative(a - b - 1) || isNeverNegative(b - a - 1)) return 0;
  return std::nullopt;
}

/// One element of an elementwise op on the operands x, if an extent can express it.
MaybeExtent elementOf(const std::string& op, const Shape& x) {
  if (op == "Neg" && x.size() == 1) return 0 - x[0];
  if (op == "Where" && x.size() == 3 && x[0].constant()) return x[0] == 0 ? x[2] : x[1];
  if (x.size() != 2) return std::nullopt;
  if (op == "Add") return x[0] + x[1];
  if (op == "Sub") return x[0] - x[1];
  if (op == "Mul") return x[0] * x[1];
  if (op == "Min") return min(x[0], x[1]);
  if (op == "Max") return max(x[0], x[1]);
  if (op == "Equal") return compared(x[0], x[1]);
  // ONNX truncates a quotient and an extent floors it, so they agree only if no operand is
  // negative.
  if (!isNeverNegative(x[0]) || !isNeverNegative(x[1]) || x[1] == 0) return std::nullopt;
  if (op == "Div") return x[0] / x[1];
  if (op == "Mod") return x[0] - x[0] / x[1] * x[1];
  return std::nullopt;
}

std::optional<Numbers> elementwise(const std::string& op, const Operands& operands) {
  Numbers result{.is_list = std::ranges::any_of(operands, &Numbers::is_list),
                 .dtype = op == "Equal" ? DType::Bool : operands.back().dtype};
  size_t length = 1;
  for (const Numbers& operand : operands) length = std::max(length, operand.elements.size());
  for (size_t position = 0; position < length; ++position) {
    Shape elements;
    for (const Numbers& operand : operands) {
      if (operand.elements.size() != length && operand.elements.size() != 1) return std::nullopt;
      elements.push_back(operand.elements[operand.elements.size() == 1 ? 0 : position]);
    }
    const MaybeExtent element = elementOf(op, elements);
    if (!element) return std::nullopt;
    result.elements.push_back(*element);
  }
  return result;
}

std::optional<Numbers> gathered(const Numbers& list, Numbers indices) {
  for (Extent& index : indices.elements) {
    if (!index.constant()) return std::nullopt;
    index = list.elements[axisOf(fixed(index), static_cast<int>(list.elements.size()))];
  }
  indices.dtype = list.dtype;
  return indices;
}

std::optional<Numbers> reshaped(const Node& node, Numbers x, const Operands& operands) {
  const std::string& op = node.source.op;
  if (op == "Unsqueeze") {
    if (x.is_list || node.list("axes", 1).value_or(Integers()).size() != 1) return std::nullopt;
    x.is_list = true;
    return x;
  }
  const Shape shape = op == "Reshape" && operands.size() == 2 ? operands[1].elements : Shape();
  x.is_list = !shape.empty();
  const bool fits = x.is_list ? shape == Shape{-1} || shape == Shape{std::ssize(x.elements)}
                              : x.elements.size() == 1;
  return fits ? std::optional(x) : std::nullopt;
}

int64_t boundOf(const Node& node, size_t input) {
  const Integers bounds = node.integers(input);
  require(bounds.size() == 1, "a list has only one axis to slice");
  return bounds[0];
}

std::optional<Numbers> applied(const Node& node, const Operands& operands) {
  const std::string& op = node.source.op;
  Numbers x = operands[0];
  if (op == "Unsqueeze" || op == "Squeeze" || op == "Reshape") return reshaped(node, x, operands);
  if (op == "Cast" || op == "CastLike") {
    x.dtype = op == "Cast" ? dtypeFor(node.required<int64_t>("to")) : node.item(1).dtype();
    return x.dtype == DType::I64 || x.dtype == DType::I32 ? std::optional(x) : std::nullopt;
  }
  if (op == "Gather" && x.is_list && operands.size() == 2) return gathered(x, operands[1]);
  if (op == "Slice" && x.is_list && (!node.has(4) || node.integers(4) == Integers{1}))
    return sliced(x, boundOf(node, 1), boundOf(node, 2));
  if (op == "ReduceProd" && x.is_list && !node.flag("noop_with_empty_axes"))
    return Numbers{{productOf(x.elements)}, node.flag("keepdims", true), x.dtype};
  if (op != "Concat") return elementwise(op, operands);
  x.elements.clear();
  for (const Numbers& piece : operands)
    x.elements.insert(x.elements.end(), piece.elements.begin(), piece.elements.end());
  return x.is_list ? std::optional(x) : std::nullopt;
}

Shape shapeOf(const Node& node) {
  if (const std::optional<Tensor>& constant = node.item(0).constant)
    return {constant->shape().begin(), constant->shape().end()};
  return node[0].shape();
}

template <class T, class Element>
Tensor tensorOf(DType dtype, const std::vector<Element>& elements, bool is_list) {
  Tensor tensor = Tensor::empty(dtype, Integers(is_list ? 1 : 0, std::ssize(elements)));
  std::ranges::copy(elements, static_cast<T*>(tensor.data()));
  return tensor;
}

Tensor constantOf(const Node& node) {
  if (std::optional<Tensor> tensor = node.find<Tensor>("value")) return *tensor;
  if (const auto one = node.find<int64_t>("value_int"))
    return tensorOf<int64_t>(DType::I64, Integers{*one}, false);
  if (const auto list = node.find<Integers>("value_ints"))
    return tensorOf<int64_t>(DType::I64, *list, true);
  if (const auto one = node.find<double>("value_float"))
    return tensorOf<float>(DType::F32, std::vector{*one}, false);
  if (const auto list = node.find<std::vector<double>>("value_floats"))
    return tensorOf<float>(DType::F32, *list, true);
  throwUnsupported("a constant that is sparse or text");
}

}  // namespace

std::optional<Item> resultOnHost(const Node& node) {
  const std::string& op = node.source.op;
  if (op == "Constant") return Item{.constant = constantOf(node)};
  if (op == "Identity") return node.item(0);
  if (op == "Size") return itemOf({{productOf(shapeOf(node))}, false});
  if (op == "Shape")
    return itemOf(sliced({shapeOf(node)}, node.integer("start", 0),
                         node.integer("end", std::numeric_limits<int>::max())));

  // If no input depends on a named size, ordinary constant folding takes the node.
  bool varies = false;
  for (size_t input = 0; input < node.inputCount(); ++input)
    varies |= node.has(input) && node.item(input).numbers;
  if (!varies) return std::nullopt;
  Operands operands;
  for (size_t input = 0; input < node.inputCount(); ++input) {
    if (!node.has(input)) continue;
    const std::optional<Numbers> numbers = numbersOf(node.item(input));
    if (!numbers) return std::nullopt;
    operands.push_back(*numbers);
  }
  std::optional<Numbers> result = applied(node, operands);
  return result ? std::optional(itemOf(std::move(*result))) : std::nullopt;
}

}  // namespace fusewright::onnx
