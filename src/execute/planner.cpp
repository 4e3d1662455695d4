#include "execute/planner.h"

#include <cstdlib>

#include "llvm/ADT/StringRef.h"
#include "support/library_thread.h"

namespace fusewright {
namespace {

// Kernels stay cached on the device, so planning a forgotten class again compiles nothing.
constexpr size_t max_classes = 256;

}  // namespace

bool isAlwaysBatchInvariant() {
  return llvm::StringRef(std::getenv("FUSEWRIGHT_BATCH_INVARIANT")) == "1";
}

DeviceInfo Planner::Request::deviceInfo() const {
  DeviceInfo info = device.info();
  info.batch_invariant = program.target.batch_invariant;
  return info;
}

Planner::Planner(const Graph& graph, std::shared_ptr<const Bundle> bundle)
    : graph_(graph),
      bundle_(std::move(bundle)),
      always_invariant_(isAlwaysBatchInvariant() || (bundle_ && bundle_->batch_invariant)) {}

std::shared_ptr<const BoundCall> Planner::bind(Device& device, llvm::ArrayRef<Argument> arguments,
                                               const RunOptions& options) {
  const std::vector<Argument> complete = completeArguments(graph_, arguments);
  std::vector<ArgumentFacts> facts = factsOf(graph_, complete, device.place());
  const RewriteTarget target{.is_cpu = device.info().isCpu(),
                             .batch_invariant = options.batch_invariant || always_invariant_};
  const Program& program = findOrMakeProgram(target, sizesOfCall(graph_, complete, options.sizes));
  Request request{device, program, bindArguments(program.graph, complete, options.sizes),
                  std::move(facts)};
  return bundle_ ? bindWithBundle(std::move(request)) : bindWithCompiler(std::move(request));
}

const Program* Planner::findProgram(RewriteTarget target, const Sizes& sizes) const {
  for (const std::unique_ptr<const Program>& program : programs_) {
    if (program->serves(target, sizes)) return program.get();
  }
  return nullptr;
}

const Program& Planner::findOrMakeProgram(RewriteTarget target, const Sizes& sizes) {
  {
    const std::scoped_lock lock(mutex_);
    if (const Program* known = findProgram(target, sizes)) return *known;
  }
  std::unique_ptr<const Program> made = resultOfTask([self = shared_from_this(), target, sizes] {
    return std::make_unique<const Program>(self->graph_, target, SizeGuards(sizes));
  });
  const std::scoped_lock lock(mutex_);
  // Another thread may have made the same program meanwhile.
  if (const Program* known = findProgram(target, sizes)) return *known;
  return *programs_.emplace_back(std::move(made));
}

std::shared_ptr<const BoundCall> Planner::bindWithBundle(Request request) {
  const Sizes& sizes = request.binding.sizes;
  const auto found =
      bundle_->find(request.device, sizes, request.facts, request.program.target.batch_invariant);
  if (const auto* served = std::get_if<Bundle::Found>(&found))
    return std::make_shared<BoundCall>(loadEntry(*served, request.device),
                                       bindSizes(served->graph, sizes));
  try {
    return bindWithCompiler(std::move(request));
  } catch (const DeviceError& error) {
    throw DeviceError(fmt::format("{}, and compiling for this call failed: {}",
                                  std::get<std::string>(found), error.what()));
  }
}

std::shared_ptr<const BoundCall> Planner::bindWithCompiler(Request request) {
  const Program& program = request.program;
  const Sizes& sizes = request.binding.sizes;
  auto loaded = chooseClassOrExact<Loaded>(
      program.graph, sizes, program.classifier.classOf(sizes), request.facts,
      [&](const CallClass& calls) { return loadClassPlan(request, calls); },
      [&] { return loadExactPlan(request); });
  return std::make_shared<BoundCall>(std::move(loaded), std::move(request.binding));
}

Planner::Loaded Planner::loadEntry(const Bundle::Found& found, Device& device) {
  const Bundle::Entry& entry = found.entry;
  const std::scoped_lock lock(mutex_);
  Loaded& loaded = by_entry_[{&device, &entry}];
  if (loaded) return loaded;
  std::vector<std::shared_ptr<LoadedKernel>> kernels;
  for (const int binary : entry.binaries)
    kernels.push_back(device.loadBinary(bundle_->binaries[binary]));
  loaded = std::make_shared<LoadedPlan>(found.graph, entry.launch_plan, device, std::move(kernels));
  return loaded;
}

Planner::Loaded Planner::loadClassPlan(const Request& request, const CallClass& calls) {
  std::tuple key(&request.device, &request.program, calls);
  {
    const std::scoped_lock lock(mutex_);
    if (const auto known = by_class_.find(key); known != by_class_.end()) return known->second;
  }
  // The lock is not held here, so that calls whose plans are ready do not wait for this compile.
  Loaded loaded = resultOfTask([self = shared_from_this(), request, calls] {
    Loaded made;
    makeClassPlan(request.program, calls, request.deviceInfo(), [&](const Plan& plan) {
      made = std::make_shared<LoadedPlan>(request.program.graph, plan, request.device);
    });
    return made;
  });
  const std::scoped_lock lock(mutex_);
  if (by_class_.size() == max_classes) by_class_.clear();
  by_class_[std::move(key)] = loaded;
  return loaded;
}

Planner::Loaded Planner::loadExactPlan(const Request& request) {
  return resultOfTask([self = shared_from_this(), request] {
    Plan plan = makePlan(request.program, request.binding, request.facts, request.deviceInfo());
    return std::make_shared<const LoadedPlan>(request.program.graph, std::move(plan),
                                              request.device);
  });
}

}  // namespace fusewright
