#include "execute/executor.h"

#include <atomic>

#include "reference/evaluate.h"

namespace fusewright {
namespace {

// Kernels stay cached on the device, so planning a forgotten shape again compiles nothing.
constexpr size_t max_plans = 1024;

std::vector<Argument> completeWithData(const Graph& graph, llvm::ArrayRef<Argument> arguments) {
  std::vector<Argument> complete = completeArguments(graph, arguments);
  for (const auto& [input, argument] : llvm::zip_equal(graph.inputs, complete)) {
    const auto* tensor = std::get_if<Tensor>(&argument);
    if (tensor != nullptr && tensor->data() == nullptr && tensor->numel() > 0)
      throwUserError("argument '{}' has no data; only prepare takes metadata alone",
                     graph[input.node].name);
  }
  return complete;
}

}  // namespace

std::shared_ptr<const LoadedPlan> Executor::prepare(Device& device,
                                                    llvm::ArrayRef<Argument> arguments,
                                                    const Sizes& sizes) {
  return planFor(device, completeArguments(graph(), arguments), sizes);
}

std::shared_ptr<const LoadedPlan> Executor::planFor(Device& device,
                                                    llvm::ArrayRef<Argument> complete,
                                                    const Sizes& sizes) {
  Key key{&device, factsOf(graph(), complete, device.place()), sizes};
  std::unique_lock lock(mutex_);
  if (const auto known = plans_.find(key); known != plans_.end()) return known->second;

  // Calls whose plans are ready must not wait for a compile.
  lock.unlock();
  Plan plan =
      makePlan(program_, bindArguments(graph(), complete, sizes), std::get<1>(key), device.info());
  auto loaded = std::make_shared<const LoadedPlan>(program_, std::move(plan), device);
  lock.lock();
  if (loaded->checksIndices() && !error_flags_.contains(&device))
    error_flags_.emplace(&device, device.allocateFlag());
  if (plans_.size() == max_plans) plans_.clear();
  return plans_[std::move(key)] = std::move(loaded);
}

std::vector<Tensor> Executor::run(Device& device, std::vector<Argument> arguments,
                                  const RunOptions& options) {
  raiseIndexErrors();
  arguments = completeWithData(graph(), arguments);
  const std::shared_ptr<const LoadedPlan> plan = planFor(device, arguments, options.sizes);
  if (device.info().isCpu()) {
    // The kernels are done on return, so the call that has a bad index is the one that throws.
    int32_t code = 0;
    std::vector<Tensor> outputs = plan->run(std::move(arguments), options, &code);
    if (code != 0) throwIndexOutOfRange(graph(), code - 1);
    return outputs;
  }
  int32_t* error_flag = nullptr;
  if (plan->checksIndices()) {
    const std::scoped_lock lock(mutex_);
    error_flag = error_flags_.at(&device).get();
  }
  return plan->run(std::move(arguments), options, error_flag);
}

void Executor::raiseIndexErrors() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [device, flag] : error_flags_) {
    if (const int32_t code = std::atomic_ref(*flag).exchange(0); code != 0)
      throwIndexOutOfRange(graph(), code - 1);
  }
}

std::vector<Tensor> runReference(const Graph& graph, llvm::ArrayRef<Argument> arguments,
                                 const RunOptions& options) {
  const std::vector<Argument> complete = completeWithData(graph, arguments);
  factsOf(graph, complete, Place::cpu());  // Throws for an argument that is on a GPU.
  const uint64_t* state = options.random_in_memory;
  const RandomState random = state != nullptr ? RandomState{state[0], state[1]} : options.random;
  ReferenceResult result = evaluate(graph, bindArguments(graph, complete, options.sizes), complete,
                                    random, options.call_opaque);
  if (result.bad_gather) throwIndexOutOfRange(graph, *result.bad_gather);
  return std::move(result.outputs);
}

}  // namespace fusewright
