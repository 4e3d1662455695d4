#include "onnx/relate_sizes.h"

#include <fmt/ranges.h>

#include <set>

#include "api/describe.h"
#include "support/error.h"

namespace fusewright::onnx {

namespace {

Names sizesOfInputs(const Source& source) {
  std::set<std::string> names;
  for (const TensorInfo& input : source.inputs) {
    for (const Extent& extent : input.shape.value_or(Shape())) {
      if (!extent.constant()) names.insert(extent.str());
    }
  }
  return {names.begin(), names.end()};
}

Extent parseDefinition(const std::string& name, const std::string& text, const Names& sizes) try {
  if (std::ranges::count(sizes, name) == 0) throwUserError("no input has that size");
  return parseExtent(text, sizes);
} catch (const UserError& error) {
  throwUserError("cannot state that {} is {}: {} (the inputs' sizes are: {})", name, text,
                 error.what(), fmt::join(sizes, ", "));
}

}  // namespace

void relateSizes(Source& source, const std::map<std::string, std::string>& given) {
  // A size may also go by the name that the file has for it, such as "past_sequence_length + 1".
  std::map<std::string, std::string> definitions;
  for (const auto& [name, text] : given) {
    const auto in_file = source.sizes.find(name);
    if (!definitions.emplace(in_file != source.sizes.end() ? in_file->second.str() : name, text)
             .second)
      throwUserError("the size '{}' is stated twice", name);
  }
  const Names sizes = sizesOfInputs(source);
  for (const auto& [name, text] : definitions) {
    const Extent definition = parseDefinition(name, text, sizes);
    for (const std::string& used : sizeNamesOf(definition)) {
      if (definitions.contains(used))
        throwUserError("the size '{}' is stated in terms of '{}', which is itself stated", name,
                       used);
    }
    for (std::vector<TensorInfo>* list : {&source.inputs, &source.outputs}) {
      for (TensorInfo& info : *list) {
        if (info.shape) std::ranges::replace(*info.shape, Extent::named(name), definition);
      }
    }
  }
}

void solveStatedSizes(const TensorInfo& input, const Tensor& tensor, Sizes& sizes) {
  for (size_t axis = 0; axis < tensor.shape().size(); ++axis) {
    const Extent& declared = input.shape.value()[axis];
    if (declared.constant() || declared == Extent::named(sizeNamesOf(declared).front())) continue;
    const int64_t actual = tensor.shape()[axis];
    const Extent known = withSizes(declared, sizes);
    for (const std::string& name : sizeNamesOf(known)) {
      const std::optional<int64_t> rest = (known - Extent::named(name)).constant();
      if (rest && actual >= *rest) sizes[name] = actual - *rest;
    }
    if (withSizes(known, sizes) != actual)
      throwUserError(
          "input '{}' has {} elements along axis {}, and is stated to have {}, which is {} in this "
          "call",
          input.name, actual, axis, declared.str(), known.str());
  }
}

}  // namespace fusewright::onnx
