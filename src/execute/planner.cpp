#include "execute/planner.h"

#include <cstdlib>

#include "llvm/ADT/StringRef.h"
#include "support/library_thread.h"

namespace fusewright {
namespace {

// Kernels stay cached on the device, so planning a forgotten class again compiles nothing.
constexpr size_t max_classes = 256;

DeviceInfo infoOf(const Device& device, bool batch_invariant) {
  DeviceInfo info = device.info();
  info.batch_invariant = batch_invariant;
  return info;
}

}  // namespace

Planner::Planner(const Graph& graph, std::shared_ptr<const Bundle> bundle)
    : graph_(graph),
      bundle_(std::move(bundle)),
      always_invariant_(llvm::StringRef(std::getenv("FUSEWRIGHT_BATCH_INVARIANT")) == "1") {}

const Planner::Variant& Planner::variantFor(VariantKey key) {
  {
    const std::scoped_lock lock(mutex_);
    if (const auto known = variants_.find(key); known != variants_.end()) return *known->second;
  }
  std::unique_ptr<const Variant> made = resultOfTask([self = shared_from_this(), key] {
    return std::make_unique<const Variant>(self->graph_, key);
  });
  const std::scoped_lock lock(mutex_);
  return *variants_.try_emplace(key, std::move(made)).first->second;
}

std::shared_ptr<const LoadedPlan> Planner::planFor(Device& device,
                                                   llvm::ArrayRef<Argument> arguments,
                                                   const RunOptions& options) {
  const std::vector<Argument> complete = completeArguments(graph_, arguments);
  std::vector<ArgumentFacts> facts = factsOf(graph_, complete, device.place());
  const bool invariant =
      options.batch_invariant || always_invariant_ || (bundle_ && bundle_->batch_invariant);
  const Libraries libraries =
      librariesFor(graph_, infoOf(device, invariant), complete, options.sizes);
  const bool is_for_cpu = device.info().isCpu();
  const Variant* variant = &variantFor({libraries, is_for_cpu, invariant});
  Binding binding = bindArguments(variant->program.graph, complete, options.sizes);
  if (!variant->program.serves(binding)) {
    variant = &variantFor({Libraries::GpuForAnyHeads, is_for_cpu, invariant});
    binding = bindArguments(variant->program.graph, complete, options.sizes);
  }
  Request request{device, *variant, std::move(binding), std::move(facts), invariant};
  if (bundle_) return withBundle(std::move(request));
  Loaded loaded = compile(request);
  return std::make_shared<LoadedPlan>(std::move(loaded), std::move(request.binding));
}

std::shared_ptr<const LoadedPlan> Planner::withBundle(Request request) {
  const Sizes& sizes = request.binding.sizes;
  const auto found = bundle_->find(request.device, sizes, request.facts, request.batch_invariant);
  if (const auto* served = std::get_if<Bundle::Found>(&found))
    return std::make_shared<LoadedPlan>(load(*served, request.device),
                                        bindSizes(served->graph, sizes));
  try {
    Loaded loaded = compile(request);
    return std::make_shared<LoadedPlan>(std::move(loaded), std::move(request.binding));
  } catch (const DeviceError& error) {
    throw DeviceError(fmt::format("{}, and compiling for this call failed: {}",
                                  std::get<std::string>(found), error.what()));
  }
}

Planner::Loaded Planner::load(const Bundle::Found& found, Device& device) {
  const Bundle::Entry& entry = found.entry;
  const std::scoped_lock lock(mutex_);
  Loaded& loaded = by_entry_[{&device, &entry}];
  if (loaded) return loaded;
  std::vector<std::shared_ptr<LoadedKernel>> kernels;
  for (const int binary : entry.binaries)
    kernels.push_back(device.loadBinary(bundle_->binaries[binary]));
  return loaded =
             std::make_shared<LoadedRecipe>(found.graph, entry.recipe, device, std::move(kernels));
}

Planner::Loaded Planner::forClass(const Request& request) {
  std::optional<CallClass> calls =
      classOfCall(request.variant.program.graph,
                  request.variant.classifier.classOf(request.binding.sizes), request.facts);
  if (!calls) return nullptr;
  std::tuple key(&request.device, &request.variant, std::move(*calls));
  std::unique_lock lock(mutex_);
  if (const auto known = by_class_.find(key); known != by_class_.end()) return known->second;

  // Calls whose plans are ready must not wait for a compile.
  lock.unlock();
  const Loaded loaded = resultOfTask([self = shared_from_this(), request, key] {
    const Program& program = request.variant.program;
    const DeviceInfo info = infoOf(request.device, request.batch_invariant);
    Loaded made;
    makeGeneralPlan(program, std::get<CallClass>(key), info, [&](const Plan& plan) {
      made = std::make_shared<LoadedRecipe>(program.graph, plan, request.device);
    });
    return made;
  });
  lock.lock();
  if (by_class_.size() == max_classes) by_class_.clear();
  return by_class_[std::move(key)] = loaded;
}

Planner::Loaded Planner::compile(const Request& request) {
  if (Loaded loaded = forClass(request); loaded && loaded->recipe.serves(request.binding.sizes))
    return loaded;
  return resultOfTask([self = shared_from_this(), request] {
    const Program& program = request.variant.program;
    const DeviceInfo info = infoOf(request.device, request.batch_invariant);
    return std::make_shared<const LoadedRecipe>(
        program.graph, makePlan(program, request.binding, request.facts, info), request.device);
  });
}

}  // namespace fusewright
