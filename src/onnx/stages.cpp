#include "onnx/stages.h"

#include "api/describe.h"
#include "onnx/ops.h"
#include "onnx/run_loop.h"
#include "onnx/tensors.h"

namespace fusewright::onnx {
namespace {

// Each import holds its folded constants, so few are kept. Their kernels stay cached on the device.
constexpr size_t max_versions = 32;
constexpr size_t max_known_sizes = 1024;
// The tree of stages is freed by recursion, so its depth must be bounded.
constexpr int max_stages = 2000;

/// A list that differs for any two sets of items that would be imported differently.
Shape keyOf(const Items& items) {
  Shape key;
  for (const auto& [name, item] : items) {
    const Shape shape = item.shape();
    const int64_t kind = item.stored ? 0 : item.numbers ? 1 : 2;
    key.insert(key.end(), {kind, static_cast<int64_t>(item.dtype()), std::ssize(shape)});
    key.insert(key.end(), shape.begin(), shape.end());
    if (item.numbers)
      key.insert(key.end(), item.numbers->elements.begin(), item.numbers->elements.end());
    if (item.constant)
      std::ranges::copy(bytesOf(item.constant->elements()), std::back_inserter(key));
  }
  return key;
}

Sizes valuesOf(const auto& names, const Sizes& sizes) {
  Sizes chosen;
  for (const std::string& name : names) {
    if (sizes.contains(name)) chosen.emplace(name, sizes.at(name));
  }
  return chosen;
}

void addStoredNames(const Item& item, std::set<std::string>& names) {
  if (item.stored) names.insert(item.stored->name);
  if (!item.sequence) return;
  for (const Item& element : *item.sequence) addStoredNames(element, names);
}

Items runHostOp(const Stage& stage, CallState& state) {
  const SourceNode& source = *stage.stop.node;
  std::vector<Item> operands(source.inputs.size());
  std::vector<Item*> inputs(source.inputs.size());
  for (size_t number = 0; number < inputs.size(); ++number) {
    if (source.inputs[number].empty()) continue;
    operands[number].constant = state.onHost(stage.items().at(source.inputs[number]));
    inputs[number] = &operands[number];
  }
  Target unused("host");
  const std::vector<Tensor> results = opTables().host.at(source.op)({source, inputs, unused});
  require(source.outputs.size() <= results.size(), "it has too many outputs");
  Items arrived;
  for (size_t number = 0; number < source.outputs.size(); ++number) {
    const std::string& name = source.outputs[number];
    if (name.empty()) continue;
    const Tensor result = copyTo(results[number], state.runner.place, state.runner.stream);
    arrived[name] = state.receive(name, result, std::nullopt);
  }
  return arrived;
}

/// Does what the stage stopped for, and gives the items that the next one learns from that.
Items runStop(const Stage& stage, CallState& state) {
  if (const std::optional<NeedsElements>& need = stage.stop.read)
    return {{need->name, state.read(stage.items().at(need->name), *need)}};
  // The errors of a loop's body name their own nodes.
  if (stage.body) return runLoop(stage, state);
  try {
    return runHostOp(stage, state);
  } catch (const UserError& error) {
    throwUserError("{}: {}", stage.stop.node->label, error.what());
  }
}

}  // namespace

Stage::Stage(ImportedStage imported)
    : executable(imported.fusion),
      inputs(std::move(imported.inputs)),
      outputs(std::move(imported.outputs)),
      sizes(sizeNamesOf(executable.fusion())),
      stop(std::move(imported.stop)),
      next(std::make_unique<Continuation>(std::move(imported.rest))) {
  for (const auto& [name, item] : items()) addStoredNames(item, kept);
  if (stop.node && stop.node->op == "Loop")
    body = std::make_unique<Continuation>(frameOfBody(*stop.node, next->frame()));
}

bool Continuation::Version::accepts(const Sizes& sizes) {
  if (!stage) return false;
  std::vector<int64_t> values;
  for (const std::string& name : stage->sizes) values.push_back(sizes.at(name));
  if (accepted.size() == max_known_sizes) accepted.clear();
  const auto [known, is_new] = accepted.try_emplace(std::move(values));
  if (is_new) known->second = fusewright::accepts(stage->executable.fusion(), sizes);
  return known->second;
}

Continuation::Version* Continuation::find(const Shape& key, const Sizes& fixed_sizes) {
  const auto found = std::ranges::find_if(versions_, [&](const Version& version) {
    return version.fixed_sizes == fixed_sizes && version.key == key;
  });
  if (found == versions_.end()) return nullptr;
  std::rotate(found, found + 1, versions_.end());
  return &versions_.back();
}

Continuation::Version& Continuation::add(Version version) {
  if (versions_.size() == max_versions) versions_.erase(versions_.begin());
  return versions_.emplace_back(std::move(version));
}

StageRef Continuation::import(const Items& arrived, const Sizes& fixed_sizes) const {
  Frame frame = frame_;
  for (const auto& [name, item] : arrived) frame.items.insert_or_assign(name, item);
  if (!fixed_sizes.empty()) frame = frame.withSizes(fixed_sizes);
  return std::make_shared<const Stage>(importStage(std::move(frame)));
}

/// The version in which only the sizes that an op has asked for are constants.
Continuation::Version& Continuation::mostGeneralVersion(const Items& arrived, const Shape& key,
                                                        const Sizes& sizes) {
  while (true) {
    const Sizes fixed_sizes = valuesOf(needed_sizes_, sizes);
    if (Version* known = find(key, fixed_sizes)) return *known;
    try {
      return add({key, fixed_sizes, import(arrived, fixed_sizes)});
    } catch (const NeedsSizes& need) {
      needed_sizes_.insert(need.names.begin(), need.names.end());
      FW_INVARIANT(valuesOf(needed_sizes_, sizes) != fixed_sizes, "an op needs an unknown size");
    } catch (const UserError&) {
      // The import with the values of all the sizes may succeed, and otherwise has the better
      // message.
      if (fixed_sizes == sizes) throw;
      return add({key, fixed_sizes, nullptr});
    }
  }
}

StageRef Continuation::stageFor(const Items& arrived, const Sizes& sizes) {
  const Shape key = keyOf(arrived);
  const std::scoped_lock lock(mutex_);
  // A fusion with named sizes asks more of them than ONNX does. For example, two that meet in an op
  // must be equal, where ONNX would broadcast one that is 1.
  Version& general = mostGeneralVersion(arrived, key, sizes);
  if (general.accepts(sizes)) return general.stage;
  if (const Version* exact = find(key, sizes)) return exact->stage;
  return add({key, sizes, import(arrived, sizes)}).stage;
}

StageRef Continuation::generalStage(const Items& arrived) {
  const Shape key = keyOf(arrived);
  const std::scoped_lock lock(mutex_);
  if (!needed_sizes_.empty()) return nullptr;
  if (const Version* known = find(key, {})) return known->stage;
  try {
    return add({key, {}, import(arrived, {})}).stage;
  } catch (const NeedsSizes& need) {
    needed_sizes_ = need.names;
    return nullptr;
  }
}

void Continuation::collect(std::vector<Executable>& executables) {
  const std::scoped_lock lock(mutex_);
  for (const Version& version : versions_) {
    if (!version.stage) continue;
    executables.push_back(version.stage->executable);
    version.stage->next->collect(executables);
    if (version.stage->body) version.stage->body->collect(executables);
  }
}

StageRef runToLastStage(Continuation& start, const Items& arrived, CallState& state) {
  StageRef stage = start.stageFor(arrived, state.sizes);
  for (int count = 1; !stage->isLast(); ++count) {
    if (count == max_stages)
      throwUnsupported(
          fmt::format("a graph that waits for its data more than {} times", max_stages));
    runStage(*stage, state);
    const Items learned = runStop(*stage, state);
    stage = stage->next->stageFor(learned, state.sizes);
  }
  return stage;
}

StageCall takeCall(const Stage& stage, CallState& state) {
  StageCall call{stage.executable, {}, valuesOf(stage.sizes, state.sizes)};
  for (const std::string& name : stage.inputs) call.arguments.emplace_back(state.tensors.at(name));
  std::erase_if(state.tensors,
                [&](const auto& entry) { return !stage.kept.contains(entry.first); });
  return call;
}

void runStage(const Stage& stage, CallState& state) {
  if (stage.outputs.empty()) return;
  std::vector<Tensor> results = state.runner.run(takeCall(stage, state));
  for (size_t number = 0; number < results.size(); ++number)
    state.tensors.insert_or_assign(stage.outputs[number], std::move(results[number]));
}

}  // namespace fusewright::onnx
