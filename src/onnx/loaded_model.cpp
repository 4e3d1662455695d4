#include "onnx/loaded_model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "onnx/cache_in_place.h"
#include "onnx/graphs.h"
#include "onnx/relate_sizes.h"
#include "onnx/tensors.h"
#include "support/error.h"

namespace fusewright {
namespace {

// A fusion uses one offset for each of its random ops, and a model has fewer nodes than this.
constexpr uint64_t random_offsets_per_stage = 1 << 20;

const Tensor& checkedInput(const TensorInfo& input, const Argument& argument) {
  const auto* tensor = std::get_if<Tensor>(&argument);
  if (tensor == nullptr || tensor->dtype() != input.dtype)
    throwUserError("input '{}' must be a tensor of {}, but is {}", input.name,
                   dtypeName(input.dtype.value()),
                   tensor != nullptr ? dtypeName(tensor->dtype()) : "a number");
  const auto fits = [](const Extent& declared, int64_t given) {
    return declared.constant().value_or(given) == given;
  };
  if (input.shape && !std::ranges::equal(*input.shape, tensor->shape(), fits)) {
    std::string declared;
    for (const Extent& extent : *input.shape)
      declared += (declared.empty() ? "" : ", ") + extent.str();
    throwUserError("input '{}' must have the shape [{}], but has [{}]", input.name, declared,
                   fmt::join(tensor->shape(), ", "));
  }
  return *tensor;
}

/// Leaves the model with only these outputs, in this order.
void chooseOutputs(onnx::Source& source, const onnx::Names& names) {
  std::vector<TensorInfo> chosen;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(source.outputs, name, &TensorInfo::name);
    if (found == source.outputs.end())
      throwUserError("it has no output '{}'; its outputs are {}", name,
                     fmt::join(source.graph.outputs, ", "));
    if (std::ranges::count(names, name) > 1)
      throwUserError("the output '{}' is chosen twice", name);
    chosen.push_back(*found);
  }
  source.outputs = std::move(chosen);
  source.graph.outputs = names;
  onnx::removeDeadNodes(source.graph);
}

/// Sizes for a trial of the model: a batch of 1, an empty cache, and 128 for any other axis.
Sizes trialSizesOf(const std::vector<TensorInfo>& inputs) {
  constexpr int64_t trial_length = 128;
  Sizes sizes;
  for (const TensorInfo& input : inputs) {
    for (size_t axis = 0; axis < input.shape->size(); ++axis) {
      for (const std::string& name : sizeNamesOf((*input.shape)[axis])) {
        // Exporters name a decoder's caches so. Its mask is then as long as its new tokens.
        const bool is_past = input.name.starts_with("past") && name != "capacity";
        if (axis == 0 || is_past) sizes.insert_or_assign(name, axis == 0 ? 1 : 0);
        sizes.try_emplace(name, trial_length);
      }
    }
  }
  return sizes;
}

Place placeOf(const std::vector<Argument>& inputs) {
  for (const Argument& input : inputs) {
    const auto* tensor = std::get_if<Tensor>(&input);
    if (tensor != nullptr && tensor->place() != Place::cpu()) return tensor->place();
  }
  return Place::cpu();
}

}  // namespace

template <class Action>
auto LoadedModel::named(const Action& action) const {
  try {
    return action();
  } catch (const IndexError& error) {
    throw IndexError(fmt::format("{}: {}", file_name_, error.what()));
  } catch (const UserError& error) {
    throwUserError("{}: {}", file_name_, error.what());
  }
}

LoadedModel::LoadedModel(const std::filesystem::path& path, const ModelOptions& options)
    : file_name_(path.string()), source_(named([&] { return onnx::readSource(path); })) {
  named([&] { start(options); });
}

LoadedModel::LoadedModel(std::span<const std::byte> contents, const ModelOptions& options)
    : file_name_("the model"), source_(named([&] { return onnx::parseSource(contents); })) {
  named([&] { start(options); });
}

void LoadedModel::start(const ModelOptions& options) {
  if (!options.outputs.empty()) chooseOutputs(source_, options.outputs);
  onnx::relateSizes(source_, options.sizes);
  onnx::InPlaceCaches caches;
  if (options.in_place_cache) caches = onnx::updateCachesInPlace(source_);
  for (const auto& [output, input] : caches.inputs) written_inputs_.insert(input);
  const auto graph = std::make_shared<const onnx::SourceGraph>(std::move(source_.graph));
  onnx::Frame frame = onnx::Frame::of(source_.name, graph);
  frame.parameters = graph->inputs;
  frame.returns_outputs = true;
  frame.items = std::move(caches.lengths);
  frame.written_inputs = std::move(caches.inputs);
  start_ = std::make_unique<onnx::Continuation>(std::move(frame));
  // Most models need nothing of a call, and their faults then show here.
  generalStage();
}

onnx::StageRef LoadedModel::generalStage() {
  onnx::Items items;
  for (const TensorInfo& input : source_.inputs) {
    if (!input.shape) return nullptr;
    if (!items.emplace(input.name, onnx::Item{.stored = {{input.name, *input.dtype, *input.shape}}})
             .second)
      throwUserError("two inputs are called '{}'", input.name);
  }
  return start_->generalStage(items);
}

onnx::Items LoadedModel::receive(const std::vector<Argument>& inputs,
                                 onnx::CallState& state) const {
  if (inputs.size() != source_.inputs.size())
    throwUserError("{} takes {} inputs, but got {}", file_name_, source_.inputs.size(),
                   inputs.size());
  for (size_t number = 0; number < inputs.size(); ++number) {
    const TensorInfo& input = source_.inputs[number];
    const Tensor& tensor = checkedInput(input, inputs[number]);
    if (input.shape) state.bind(*input.shape, tensor.shape());
  }
  for (size_t number = 0; number < inputs.size(); ++number) {
    const TensorInfo& input = source_.inputs[number];
    if (input.shape) onnx::solveStatedSizes(input, std::get<Tensor>(inputs[number]), state.sizes);
  }
  onnx::Items items;
  for (size_t number = 0; number < inputs.size(); ++number) {
    const TensorInfo& input = source_.inputs[number];
    items[input.name] = state.receive(input.name, std::get<Tensor>(inputs[number]), input.shape);
  }
  return items;
}

onnx::StageCall LoadedModel::lastCall(const std::vector<Argument>& inputs,
                                      const onnx::Runner& runner) {
  onnx::CallState state(runner, {});
  const onnx::Items items = receive(inputs, state);
  const onnx::StageRef last = named([&] { return onnx::runToLastStage(*start_, items, state); });
  return onnx::takeCall(*last, state);
}

onnx::StageCall LoadedModel::lastCall(const std::vector<Argument>& inputs, RunOptions& options) {
  return lastCall(inputs, runnerFor(inputs, options));
}

std::optional<onnx::StageCall> LoadedModel::firstCall(const std::vector<Argument>& inputs) {
  const onnx::Runner runs_nothing;
  onnx::CallState state(runs_nothing, {});
  const onnx::Items items = receive(inputs, state);
  const onnx::StageRef first = named([&] { return start_->stageFor(items, state.sizes); });
  if (first->outputs.empty()) return std::nullopt;
  return onnx::takeCall(*first, state);
}

std::vector<onnx::StageCall> LoadedModel::allCalls(const std::vector<Argument>& inputs,
                                                   const onnx::Runner& runner) {
  std::vector<onnx::StageCall> calls;
  onnx::Runner recorder = runner;
  recorder.run = [&](onnx::StageCall call) {
    const auto is_same = [&](const onnx::StageCall& earlier) {
      return &earlier.executable.fusion().graph() == &call.executable.fusion().graph();
    };
    if (std::ranges::none_of(calls, is_same)) calls.push_back(call);
    return runner.run(std::move(call));
  };
  onnx::StageCall last = lastCall(inputs, recorder);
  calls.push_back(std::move(last));
  return calls;
}

std::vector<std::pair<Executable, Call>> LoadedModel::callsFor(const CallRequest& request,
                                                               Engine engine) {
  FusionBuilder signature(source_.name);
  for (const TensorInfo& input : source_.inputs) {
    if (!input.shape)
      throwUserError(
          "{}: the command line needs a rank for the input '{}', and the model gives none",
          file_name_, input.name);
    signature.tensor(input.name, *input.dtype, *input.shape);
  }
  signature.output("none", signature.constant(false));
  CallRequest sized = request;
  sized.default_sizes = trialSizesOf(source_.inputs);
  // Models scale a mask by a huge number, so one of random integers would overflow.
  for (const TensorInfo& input : source_.inputs) {
    if (input.name.ends_with("mask") && onnx::isInteger(*input.dtype))
      sized.inputs.try_emplace(input.name, "1");
  }
  std::vector<Argument> inputs = makeCall(signature.build(), sized).arguments;
  // The first fusion knows which random integers are indices, and what they must stay below.
  if (const std::optional<onnx::StageCall> first = firstCall(inputs)) {
    sized.sizes = first->sizes;
    inputs = makeCall(first->executable.fusion(), sized).arguments;
  }

  const auto call_of = [&](const onnx::StageCall& call) {
    return Call{call.arguments, call.sizes, request.batch_invariant};
  };
  uint64_t seed = request.seed;
  const onnx::Runner runner{[&](const onnx::StageCall& call) {
    return runCall(call.executable, call_of(call), engine, ++seed);
  }};
  std::vector<std::pair<Executable, Call>> calls;
  for (const onnx::StageCall& call : allCalls(inputs, runner))
    calls.emplace_back(call.executable, call_of(call));
  return calls;
}

Fusion LoadedModel::onlyFusion() {
  const onnx::StageRef stage = named([&] { return generalStage(); });
  if (!stage)
    throwUserError("{}: its ops depend on the shapes of a call's inputs, so it cannot be bundled",
                   file_name_);
  if (!stage->isLast())
    throwUserError(
        "{}: it cannot be bundled, since it runs as several fusions: the first ends at {}",
        file_name_,
        stage->stop.node ? stage->stop.node->label : stage->next->frame().pending.back()->label);
  return stage->executable.fusion();
}

void LoadedModel::synchronize(Place place, void* stream) {
  std::vector<Executable> executables;
  start_->collect(executables);
  for (const Executable& executable : executables) executable.synchronize(place, stream);
}

onnx::Runner runnerFor(const std::vector<Argument>& inputs, RunOptions& options) {
  // A later stage may have no argument that tells where the call runs.
  options.place = options.place.value_or(placeOf(inputs));
  const auto run = [&options](onnx::StageCall call) {
    RunOptions inner = options;
    inner.sizes = std::move(call.sizes);
    inner.allocate_result = nullptr;
    inner.outputs.clear();
    options.random.offset += random_offsets_per_stage;
    return call.executable.run(std::move(call.arguments), inner);
  };
  return {run, *options.place, options.stream};
}

}  // namespace fusewright
