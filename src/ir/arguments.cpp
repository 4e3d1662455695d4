// Checks the count, kinds, dtypes and ranks of a call's arguments.
#include "ir/binding.h"
#include "llvm/ADT/StringExtras.h"
#include "sizes/extent_algebra.h"
#include "support/dtype.h"
#include "support/error.h"
#include "support/shape.h"

namespace fusewright {
namespace {

std::string declaredText(const Node& input) {
  if (input.host_scalar) return fmt::format("a number ({})", dtypeName(input.dtype));
  return "a tensor " + symbolicTypeText(input.dtype, input.shape);
}

std::string argumentText(const Argument& argument) {
  if (const auto* tensor = std::get_if<Tensor>(&argument))
    return "a tensor " + typeText(tensor->dtype(), tensor->shape());
  return "the number " + scalarText(std::get<Scalar>(argument));
}

/// An integer is a float too, as in Python, and 0 and 1 pass for bools.
bool numberFits(const Scalar& number, DType dtype) {
  const auto* integer = std::get_if<int64_t>(&number);
  if (integer && (*integer == 0 || *integer == 1)) return true;
  return categoryOf(dtypeOf(number)) <= categoryOf(dtype);
}

Argument fitArgument(const Node& input, const Argument& argument) {
  if (const auto* number = std::get_if<Scalar>(&argument)) {
    if (input.host_scalar && numberFits(*number, input.dtype))
      return castScalar(*number, input.dtype);
  } else {
    const auto& tensor = std::get<Tensor>(argument);
    if (!input.host_scalar && tensor.dtype() == input.dtype &&
        tensor.shape().size() == input.shape.size())
      return tensor;
  }
  throwUserError("argument '{}': expected {}, but got {}", input.name, declaredText(input),
                 argumentText(argument));
}

[[noreturn]] void throwTooManyArguments(const Graph& graph, size_t count) {
  llvm::SmallVector<llvm::StringRef> names;
  for (const Input& input : graph.inputs) names.push_back(graph[input.node].name);
  throwUserError("too many arguments for {}({}): expected {}, but got {}", graph.name,
                 llvm::join(names, ", "), names.size(), count);
}

void checkWritable(const Node& input, const Tensor& tensor) {
  if (mayOverlapItself(tensor.shape(), tensor.strides()))
    throwUserError(
        "argument '{}' is written in place, but its strides let elements share memory; pass a "
        "dense copy",
        input.name);
}

}  // namespace

std::vector<Argument> completeArguments(const Graph& graph, llvm::ArrayRef<Argument> arguments) {
  if (arguments.size() > graph.inputs.size()) throwTooManyArguments(graph, arguments.size());
  std::vector<Argument> complete;
  complete.reserve(graph.inputs.size());
  for (const Input& input : graph.inputs) {
    const Node& node = graph[input.node];
    if (complete.size() < arguments.size())
      complete.push_back(fitArgument(node, arguments[complete.size()]));
    else if (input.default_value)
      complete.emplace_back(*input.default_value);
    else
      throwUserError("argument '{}' is missing; pass {}", node.name, declaredText(node));
  }
  for (const Output& output : graph.outputs) {
    if (output.kind == Output::Kind::InPlace)
      checkWritable(graph[graph.inputs[output.input].node],
                    std::get<Tensor>(complete[output.input]));
  }
  return complete;
}

}  // namespace fusewright
