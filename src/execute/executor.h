// Runs one fusion, and keeps a plan for each kind of call that it has seen.
#pragma once

#include <deque>

#include "execute/error_flags.h"
#include "execute/planner.h"
#include "execute/replays.h"
#include "llvm/ADT/StringMap.h"
#include "support/fork_guard.h"

namespace fusewright {

/// Its methods may be called from any thread. A device must outlive it.
class Executor {
 public:
  explicit Executor(const Graph& graph, std::shared_ptr<const Bundle> bundle = nullptr)
      : planner_(std::make_shared<Planner>(graph, std::move(bundle))), replays_(graph) {}

  const Graph& graph() const { return planner_->graph(); }

  /// Plans and compiles, reading no tensor's data.
  std::shared_ptr<const LoadedPlan> prepare(Device& device, llvm::ArrayRef<Argument> arguments,
                                            const RunOptions& options);
  /// `spent` is as in LoadedPlan.
  std::vector<Tensor> run(Device& device, llvm::ArrayRef<Argument> arguments,
                          const RunOptions& options, std::vector<Argument>* spent = nullptr);

  /// Throws, once, if a finished kernel met an index out of range or failed a check.
  void raiseIndexErrors();

 private:
  const ErrorFlags& errorFlagsFor(Device& device, const Graph& graph);

  std::shared_ptr<Planner> planner_;
  /// A cached call only reads, so it waits for no other.
  ForkSafeSharedMutex mutex_;
  /// By CallKey.
  llvm::StringMap<std::shared_ptr<const LoadedPlan>> plans_;
  /// The keys of those, oldest first.
  std::deque<llvm::StringRef> arrivals_;
  std::map<std::pair<Device*, const Graph*>, ErrorFlags> error_flags_;
  std::atomic<bool> has_error_flags_ = false;
  /// Last, since queued replays use the weights and the flags.
  Replays replays_;
};

/// Evaluates on the CPU, op by op.
std::vector<Tensor> runReference(const Graph& graph, llvm::ArrayRef<Argument> arguments,
                                 const RunOptions& options);

}  // namespace fusewright
