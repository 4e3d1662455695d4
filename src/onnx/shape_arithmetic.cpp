// Works out the shapes that a model computes, as extents, so that they need no kernels.
#include <algorithm>
#include <numeric>

#include "onnx/fold_constants.h"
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

Numbers shapeOf(const Node& node) {
  const Shape shape = node.shape(0);
  const int64_t rank = std::ssize(shape);
  const int64_t start = clamped(node.integer("start", 0), rank);
  const int64_t end = std::max(start, clamped(node.integer("end", rank), rank));
  return {{shape.begin() + start, shape.begin() + end}, {end - start}};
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

/// 1 if a < b for all sizes, 0 if for none, and nothing if that depends on the sizes.
MaybeExtent isLess(const Extent& a, const Extent& b) {
  if (isNeverNegative(b - a - 1)) return 1;
  if (isNeverNegative(a - b)) return 0;
  return std::nullopt;
}

/// One element of an elementwise op on the operands x, if an extent can express it.
MaybeExtent elementOf(const Node& node, const Shape& x) {
  const std::string& op = node.source.op;
  if (op == "Neg" && x.size() == 1) return 0 - x[0];
  if (op == "Abs" && x.size() == 1) return max(x[0], 0 - x[0]);
  if (op == "Where" && x.size() == 3 && x[0].constant()) return x[0] == 0 ? x[2] : x[1];
  if (x.size() != 2) return std::nullopt;
  if (op == "Add") return x[0] + x[1];
  if (op == "Sub") return x[0] - x[1];
  if (op == "Mul") return x[0] * x[1];
  if (op == "Min") return min(x[0], x[1]);
  if (op == "Max") return max(x[0], x[1]);
  if (op == "Equal") return compared(x[0], x[1]);
  if (op == "Less") return isLess(x[0], x[1]);
  if (op == "Greater") return isLess(x[1], x[0]);
  if (op == "LessOrEqual") return isLess(x[0], x[1] + 1);
  if (op == "GreaterOrEqual") return isLess(x[1], x[0] + 1);
  if ((op != "Div" && op != "Mod") || !isNeverNegative(x[1]) || x[1] == 0) return std::nullopt;
  // ONNX truncates a quotient, and an extent floors it.
  Extent truncated = max(x[0], 0) / x[1] - max(0 - x[0], 0) / x[1];
  if (op == "Div") return truncated;
  return x[0] - (node.flag("fmod") ? truncated : x[0] / x[1]) * x[1];
}

/// It takes operands of one shape, and those that have a single element.
std::optional<Numbers> elementwise(const Node& node, const Operands& operands) {
  const std::string& op = node.source.op;
  const bool compares = op == "Equal" || op.starts_with("Less") || op.starts_with("Greater");
  const Numbers& largest = *std::ranges::max_element(operands, {}, [](const Numbers& operand) {
    return std::pair(operand.elements.size() != 1, operand.shape.size());
  });
  for (const Numbers& operand : operands) {
    const bool repeats =
        operand.elements.size() == 1 && operand.shape.size() <= largest.shape.size();
    if (!repeats && operand.shape != largest.shape) return std::nullopt;
  }
  if (largest.elements.empty()) return std::nullopt;
  Numbers result{.shape = largest.shape, .dtype = compares ? DType::Bool : operands.back().dtype};
  for (size_t position = 0; position < largest.elements.size(); ++position) {
    Shape elements;
    for (const Numbers& operand : operands)
      elements.push_back(operand.elements[operand.elements.size() == 1 ? 0 : position]);
    const MaybeExtent element = elementOf(node, elements);
    if (!element) return std::nullopt;
    result.elements.push_back(*element);
  }
  return result;
}

/// Applies an op that only moves elements. It runs on the elements' positions in one list, and its
/// results then say which element goes where.
std::vector<Item> moved(const Node& node) {
  Shape pool;
  std::vector<Item> operands(node.inputCount());
  std::vector<Item*> inputs(node.inputCount());
  for (size_t input = 0; input < node.inputCount(); ++input) {
    if (!node.has(input)) continue;
    inputs[input] = &operands[input];
    if (input > 0 && node.source.op != "Concat") {
      operands[input].constant = node.item(input).constant;
      continue;
    }
    const Numbers numbers = numbersOf(node.item(input)).value();
    Integers positions(numbers.elements.size());
    std::iota(positions.begin(), positions.end(), std::ssize(pool));
    operands[input].constant = tensorOf<int64_t>(DType::I64, positions, numbers.shape);
    pool = joined(pool, numbers.elements);
  }
  std::vector<Item> results = foldedResults(node.source, inputs);
  for (Item& result : results) {
    if (result.constant->numel() > max_numbers) return {};
    Numbers numbers{.shape = result.constant->shape(), .dtype = node.item(0).dtype()};
    for (const int64_t position : integersOf(result.constant->elements()))
      numbers.elements.push_back(pool[position]);
    result = itemOf(std::move(numbers));
  }
  return results;
}

std::optional<Numbers> computed(const Node& node, const Operands& operands) {
  const std::string& op = node.source.op;
  Numbers x = operands[0];
  if (op == "Cast" || op == "CastLike") {
    x.dtype = op == "Cast" ? dtypeFor(node.required<int64_t>("to")) : node.item(1).dtype();
    return x.dtype == DType::I64 || x.dtype == DType::I32 ? std::optional(x) : std::nullopt;
  }
  if (op == "ReduceProd" && x.shape.size() == 1 && !node.flag("noop_with_empty_axes"))
    return Numbers{
        {productOf(x.elements)}, Integers(node.flag("keepdims", true) ? 1 : 0, 1), x.dtype};
  return elementwise(node, operands);
}

Constant constantOf(const Node& node) {
  if (std::optional<Constant> value = node.find<Constant>("value")) return *value;
  if (const auto one = node.find<int64_t>("value_int")) return scalarOf(*one);
  if (const auto list = node.find<Integers>("value_ints")) return listOf(*list);
  if (const auto one = node.find<double>("value_float"))
    return tensorOf<float>(DType::F32, std::vector{*one}, {});
  if (const auto list = node.find<std::vector<double>>("value_floats"))
    return tensorOf<float>(DType::F32, *list, {std::ssize(*list)});
  throwUnsupported("a constant that is sparse or text");
}

}  // namespace

bool onlyMovesElements(const std::string& op) {
  static const std::set<std::string> ops{"Concat",  "Expand",    "Flatten",  "Gather",
                                         "Reshape", "Slice",     "Split",    "Squeeze",
                                         "Tile",    "Transpose", "Unsqueeze"};
  return ops.contains(op);
}

std::vector<Item> shapeArithmetic(const Node& node) {
  // If no input depends on a named size, ordinary constant folding takes the node.
  bool varies = false;
  for (size_t input = 0; input < node.inputCount(); ++input)
    varies |= node.has(input) && node.item(input).numbers;
  if (!varies || !node.has(0)) return {};
  Operands operands;
  for (size_t input = 0; input < node.inputCount(); ++input) {
    if (!node.has(input)) continue;
    const std::optional<Numbers> numbers = numbersOf(node.item(input));
    if (!numbers) return {};
    operands.push_back(*numbers);
  }
  if (onlyMovesElements(node.source.op)) return moved(node);
  std::optional<Numbers> result = computed(node, operands);
  if (!result) return {};
  return {itemOf(std::move(*result))};
}

void addShapeOps(ItemOps& ops) {
  ops["Constant"] = [](const Node& node) {
    return Item{.constant = constantOf(node),
                .narrow_type = node.integer(narrow_type_attribute, 0)};
  };
  ops["Identity"] = [](const Node& node) { return node.item(0); };
  ops["Shape"] = [](const Node& node) { return itemOf(shapeOf(node)); };
  ops["Size"] = [](const Node& node) { return itemOf({{productOf(node.shape(0))}, {}}); };
}

}  // namespace fusewright::onnx
