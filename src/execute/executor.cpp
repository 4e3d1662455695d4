#include "execute/executor.h"

#include "execute/call_key.h"
#include "reference/evaluate.h"
#include "simplify/widen_statistics.h"

namespace fusewright {
namespace {

// An evicted call that comes again compiles nothing, since its kernels are still cached.
constexpr size_t max_bound_calls = 1024;
// A library keeps about a megabyte of code for the products of one plan.
constexpr size_t max_bound_calls_with_products = 128;

void checkData(const Graph& graph, llvm::ArrayRef<Argument> arguments) {
  for (const auto& [input, argument] : llvm::zip(graph.inputs, arguments)) {
    const auto* tensor = std::get_if<Tensor>(&argument);
    if (tensor != nullptr && tensor->data() == nullptr && tensor->numel() > 0)
      throwUserError("argument '{}' has no data; only prepare takes metadata alone",
                     graph[input.node].name);
  }
}

}  // namespace

std::shared_ptr<const BoundCall> Executor::prepare(Device& device,
                                                   llvm::ArrayRef<Argument> arguments,
                                                   const RunOptions& options) {
  const CallKey key(graph(), &device, device.place(), arguments, options);
  {
    const std::shared_lock lock(mutex_);
    if (const auto known = bound_calls_.find(key.bytes()); known != bound_calls_.end())
      return known->second;
  }
  std::shared_ptr<const BoundCall> bound = planner_->bind(device, arguments, options);
  // Allocate the error flags now, since the call may later run in a capture, which forbids that.
  if (bound->checksIndices() && !device.info().isCpu()) errorFlagsFor(device, bound->graph());
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] = bound_calls_.try_emplace(key.bytes(), bound);
  // Each new entry evicts the oldest, so that no one call pays for freeing many.
  if (is_new) arrivals_.push_back(entry->getKey());
  const size_t most = bound->hasProducts() ? max_bound_calls_with_products : max_bound_calls;
  for (; arrivals_.size() > most; arrivals_.pop_front()) bound_calls_.erase(arrivals_.front());
  return bound;
}

const ErrorFlags& Executor::errorFlagsFor(Device& device, const Graph& graph) {
  {
    const std::shared_lock lock(mutex_);
    if (const auto known = error_flags_.find({&device, &graph}); known != error_flags_.end())
      return known->second;
  }
  ErrorFlags flags(device, graph);
  const std::scoped_lock lock(mutex_);
  has_error_flags_ = true;
  return error_flags_.try_emplace({&device, &graph}, std::move(flags)).first->second;
}

std::vector<Tensor> Executor::run(Device& device, llvm::ArrayRef<Argument> arguments,
                                  const RunOptions& options, std::vector<Argument>* spent) {
  raiseIndexErrors();
  checkData(graph(), arguments);
  const std::shared_ptr<const BoundCall> bound = prepare(device, arguments, options);
  if (device.info().isCpu()) return bound->run(arguments, options, nullptr, spent);
  int32_t* flag = bound->checksIndices()
                      ? errorFlagsFor(device, bound->graph()).flag(options.assert_on_device)
                      : nullptr;
  // A replay is one launch, whose kernels cannot be timed.
  if (KernelTimer::current() == nullptr) {
    if (auto outputs = replays_.run(bound, device, arguments, options, flag))
      return std::move(*outputs);
  }
  return bound->run(arguments, options, flag, spent);
}

void Executor::raiseIndexErrors() {
  if (!has_error_flags_) return;
  const std::shared_lock lock(mutex_);
  for (const auto& [owner, flags] : error_flags_) flags.raise();
}

std::vector<Tensor> runReference(const Graph& written, llvm::ArrayRef<Argument> arguments,
                                 const RunOptions& options) {
  const Graph graph = widenStatistics(written);
  const std::vector<Argument> complete = completeArguments(graph, arguments);
  checkData(graph, complete);
  factsOf(graph, complete, Place::cpu());  // Throws for an argument that is on a GPU.
  const uint64_t* state = options.random_in_memory;
  const RandomState random = state != nullptr ? RandomState{state[0], state[1]} : options.random;
  return evaluate(graph, bindArguments(graph, complete, options.sizes), complete, random,
                  options.call_opaque, AtFault::Throw)
      .outputs;
}

}  // namespace fusewright
