#include "onnx/loaded_model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "onnx/fold_biases.h"
#include "onnx/tensors.h"
#include "support/error.h"

namespace fusewright {
namespace {

// Each import holds its folded constants, so few are kept. Their kernels stay cached on the device.
constexpr size_t max_versions = 32;
constexpr size_t max_known_shapes = 1024;
// Shapes and axes are short. A fusion for each value of a larger input would never be used twice.
constexpr int64_t max_assumed_elements = 1024;

/// A row-major copy in new memory, since the caller may change its tensor later.
Tensor denseCopy(const Tensor& tensor) {
  onnx::Target target("copy");
  return target.evaluate({target.builder.weight("x", tensor)})[0];
}

std::string keyOf(const std::vector<onnx::Assumption>& assumptions) {
  std::string key;
  for (const auto& [shape, elements] : assumptions) {
    for (const Extent& extent : shape.value_or(Shape())) key += extent.str() + ",";
    key += ";";
    if (elements)
      key.append(static_cast<const char*>(elements->data()),
                 elements->numel() * onnx::elementBytes(elements->dtype()));
  }
  return key;
}

void checkInput(const onnx::SourceInput& input, const Argument& argument) {
  const auto* tensor = std::get_if<Tensor>(&argument);
  if (tensor == nullptr || tensor->dtype() != input.dtype)
    throwUserError("input '{}' must be a tensor of {}, but is {}", input.name,
                   dtypeName(input.dtype),
                   tensor != nullptr ? dtypeName(tensor->dtype()) : "a number");
  if (!input.shape) return;
  const auto fits = [](const Extent& declared, int64_t given) {
    return declared.constant().value_or(given) == given;
  };
  if (!std::ranges::equal(*input.shape, tensor->shape(), fits)) {
    std::string declared;
    for (const Extent& extent : *input.shape)
      declared += (declared.empty() ? "" : ", ") + extent.str();
    throwUserError("input '{}' must have the shape [{}], but has [{}]", input.name, declared,
                   fmt::join(tensor->shape(), ", "));
  }
}

}  // namespace

LoadedModel::LoadedModel(const std::filesystem::path& path) : file_name_(path.string()) {
  try {
    source_ = onnx::readSource(path);
    onnx::foldBiases(source_);
  } catch (const UserError& error) {
    throwUserError("{}: {}", file_name_, error.what());
  }
  // Most models need nothing of a call, and their faults then show here.
  versionFor(std::vector<onnx::Assumption>(source_.inputs.size()));
}

std::vector<std::string> LoadedModel::inputNames() const {
  std::vector<std::string> names;
  for (const onnx::SourceInput& input : source_.inputs) names.push_back(input.name);
  return names;
}

std::vector<onnx::Assumption> LoadedModel::assumptionsFor(const std::vector<Argument>& inputs,
                                                          bool with_shapes, void* stream) const {
  std::vector<onnx::Assumption> assumptions(inputs.size());
  for (size_t number = 0; number < inputs.size(); ++number) {
    const auto& tensor = std::get<Tensor>(inputs[number]);
    const bool is_needed = needed_inputs_.contains(number);
    if (with_shapes || is_needed)
      assumptions[number].shape.emplace(tensor.shape().begin(), tensor.shape().end());
    if (!is_needed) continue;
    if (tensor.numel() > max_assumed_elements)
      throwUserError(
          "{}: a shape depends on the elements of '{}', which is not supported for more than {}",
          file_name_, source_.inputs[number].name, max_assumed_elements);
    assumptions[number].elements = denseCopy(copyTo(tensor, Place::cpu(), stream));
  }
  return assumptions;
}

const Executable* LoadedModel::versionFor(const std::vector<onnx::Assumption>& assumptions) try {
  const std::string key = keyOf(assumptions);
  if (const auto known = versions_.find(key); known != versions_.end()) return &known->second;
  const Fusion fusion = onnx::importModel(source_, assumptions);
  if (versions_.size() == max_versions) versions_.clear();
  return &versions_.emplace(key, fusion).first->second;
} catch (const onnx::NeedsCall& need) {
  if (need.inputs.empty()) {
    if (needs_shapes_)
      throwUserError("{}: a shape that follows from a large constant is not supported", file_name_);
    needs_shapes_ = true;
  }
  needed_inputs_.insert(need.inputs.begin(), need.inputs.end());
  versions_.clear();
  return nullptr;
} catch (const UserError& error) {
  throwUserError("{}: {}", file_name_, error.what());
}

/// Whether the import accepts these shapes. A fusion with named sizes asks more of them than ONNX
/// does: two that meet in an op must be equal, where ONNX would broadcast one that is 1.
bool LoadedModel::suitsShapes(const Executable& version, const std::vector<Argument>& inputs) {
  if (!needed_inputs_.empty()) return accepts(version.fusion(), inputs);
  std::vector<int64_t> extents;
  for (const Argument& input : inputs)
    std::ranges::copy(std::get<Tensor>(input).shape(), std::back_inserter(extents));
  if (suited_.size() == max_known_shapes) suited_.clear();
  const auto [known, is_new] = suited_.try_emplace(std::move(extents));
  if (is_new) known->second = accepts(version.fusion(), inputs);
  return known->second;
}

Executable LoadedModel::executableFor(const std::vector<Argument>& inputs, void* stream) {
  if (inputs.size() != source_.inputs.size())
    throwUserError("{} takes {} inputs, but got {}", file_name_, source_.inputs.size(),
                   inputs.size());
  for (size_t number = 0; number < inputs.size(); ++number)
    checkInput(source_.inputs[number], inputs[number]);
  const std::scoped_lock lock(mutex_);
  const auto settled = [&](bool with_shapes) {
    const Executable* version = nullptr;
    while (version == nullptr)
      version = versionFor(assumptionsFor(inputs, with_shapes || needs_shapes_, stream));
    return *version;
  };
  Executable general = settled(false);
  return needs_shapes_ || suitsShapes(general, inputs) ? general : settled(true);
}

Fusion LoadedModel::onlyFusion() {
  const std::scoped_lock lock(mutex_);
  if (needs_shapes_ || !needed_inputs_.empty())
    throwUserError(
        "{}: its ops depend on the shapes or the values of a call's inputs, so it cannot be "
        "bundled",
        file_name_);
  return versionFor(std::vector<onnx::Assumption>(source_.inputs.size()))->fusion();
}

std::pair<Executable, Call> LoadedModel::callFor(const CallRequest& request) {
  FusionBuilder signature(source_.name);
  for (const onnx::SourceInput& input : source_.inputs) {
    if (!input.shape)
      throwUserError(
          "{}: the command line needs a rank for the input '{}', and the model gives none",
          file_name_, input.name);
    signature.tensor(input.name, input.dtype, *input.shape);
  }
  signature.output("none", signature.constant(false));
  const std::vector<Argument> inputs = makeCall(signature.build(), request).arguments;
  return {executableFor(inputs, nullptr),
          {.arguments = inputs, .batch_invariant = request.batch_invariant}};
}

void LoadedModel::synchronize(Place place, void* stream) {
  std::vector<Executable> executables;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [key, version] : versions_) executables.push_back(version);
  }
  for (const Executable& executable : executables) executable.synchronize(place, stream);
}

}  // namespace fusewright
