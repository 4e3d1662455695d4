// Runs one fusion, and keeps a plan for each kind of call that it has seen.
#pragma once

#include <map>
#include <mutex>

#include "execute/loaded_plan.h"

namespace fusewright {

/// Its methods may be called from any thread. A device must outlive it.
class Executor {
 public:
  explicit Executor(const Graph& graph) : program_(graph) {}

  const Graph& graph() const { return program_.graph; }

  /// Plans and compiles, reading no tensor's data.
  std::shared_ptr<const LoadedPlan> prepare(Device& device, llvm::ArrayRef<Argument> arguments,
                                            const Sizes& sizes);
  std::vector<Tensor> run(Device& device, std::vector<Argument> arguments,
                          const RunOptions& options);

  /// Throws, once, if a finished kernel met an index out of range.
  void raiseIndexErrors();

 private:
  using Key = std::tuple<Device*, std::vector<ArgumentFacts>, Sizes>;

  std::shared_ptr<const LoadedPlan> planFor(Device& device, llvm::ArrayRef<Argument> complete,
                                            const Sizes& sizes);

  Program program_;
  std::mutex mutex_;
  std::map<Key, std::shared_ptr<const LoadedPlan>> plans_;
  std::map<Device*, std::shared_ptr<int32_t>> error_flags_;
};

/// Evaluates on the CPU, op by op.
std::vector<Tensor> runReference(const Graph& graph, llvm::ArrayRef<Argument> arguments,
                                 const RunOptions& options);

}  // namespace fusewright
