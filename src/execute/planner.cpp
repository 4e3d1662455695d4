#include "execute/planner.h"

#include <cstdlib>

#include "llvm/ADT/StringRef.h"

namespace fusewright {
namespace {

// Kernels stay cached on the device, so planning a forgotten class again compiles nothing.
constexpr size_t max_classes = 256;

}  // namespace

Planner::Planner(const Graph& graph, std::shared_ptr<const Bundle> bundle)
    : program_(graph),
      bundle_(std::move(bundle)),
      always_invariant_(llvm::StringRef(std::getenv("FUSEWRIGHT_BATCH_INVARIANT")) == "1"),
      classifiers_{{{program_.graph, false}, {program_.graph, true}}} {}

DeviceInfo Planner::Request::info() const {
  DeviceInfo info = device.info();
  info.batch_invariant = batch_invariant;
  return info;
}

std::shared_ptr<const LoadedPlan> Planner::planFor(Device& device,
                                                   llvm::ArrayRef<Argument> arguments,
                                                   const RunOptions& options) {
  const std::vector<Argument> complete = completeArguments(graph(), arguments);
  std::vector<ArgumentFacts> facts = factsOf(graph(), complete, device.place());
  Request request{
      device, bindArguments(graph(), complete, options.sizes), std::move(facts),
      options.batch_invariant || always_invariant_ || (bundle_ && bundle_->batch_invariant)};
  if (bundle_) return withBundle(std::move(request));
  Loaded loaded = compile(request);
  return std::make_shared<LoadedPlan>(std::move(loaded), std::move(request.binding));
}

std::shared_ptr<const LoadedPlan> Planner::withBundle(Request request) {
  const Sizes& sizes = request.binding.sizes;
  const auto found = bundle_->find(request.device, sizes, request.facts, request.batch_invariant);
  if (const auto* entry = std::get_if<const Bundle::Entry*>(&found))
    return std::make_shared<LoadedPlan>(load(**entry, request.device),
                                        bindSizes(bundle_->graph, sizes));
  try {
    Loaded loaded = compile(request);
    return std::make_shared<LoadedPlan>(std::move(loaded), std::move(request.binding));
  } catch (const DeviceError& error) {
    throw DeviceError(fmt::format("{}, and compiling for this call failed: {}",
                                  std::get<std::string>(found), error.what()));
  }
}

Planner::Loaded Planner::load(const Bundle::Entry& entry, Device& device) {
  const std::scoped_lock lock(mutex_);
  Loaded& loaded = by_entry_[{&device, &entry}];
  if (loaded) return loaded;
  std::vector<std::shared_ptr<LoadedKernel>> kernels;
  for (const int binary : entry.binaries)
    kernels.push_back(device.loadBinary(bundle_->binaries[binary]));
  return loaded = std::make_shared<LoadedRecipe>(bundle_->graph, entry.recipe, device,
                                                 std::move(kernels));
}

Planner::Loaded Planner::forClass(const Request& request) {
  const SizeClassifier& classifier = classifiers_[request.batch_invariant ? 1 : 0];
  std::optional<CallClass> calls =
      classOfCall(graph(), classifier.classOf(request.binding.sizes), request.facts);
  if (!calls) return nullptr;
  std::tuple key(&request.device, request.batch_invariant, std::move(*calls));
  std::unique_lock lock(mutex_);
  if (const auto known = by_class_.find(key); known != by_class_.end()) return known->second;

  // Calls whose plans are ready must not wait for a compile.
  lock.unlock();
  Loaded loaded;
  makeGeneralPlan(program_, std::get<CallClass>(key), request.info(), [&](const Plan& plan) {
    loaded = std::make_shared<LoadedRecipe>(graph(), plan, request.device);
  });
  lock.lock();
  if (by_class_.size() == max_classes) by_class_.clear();
  return by_class_[std::move(key)] = loaded;
}

Planner::Loaded Planner::compile(const Request& request) {
  if (Loaded loaded = forClass(request); loaded && loaded->recipe.serves(request.binding.sizes))
    return loaded;
  return std::make_shared<LoadedRecipe>(
      graph(), makePlan(program_, request.binding, request.facts, request.info()), request.device);
}

}  // namespace fusewright
