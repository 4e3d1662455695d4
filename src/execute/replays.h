// Runs a model's repeated calls from recordings, each with memory of its own.
#pragma once

#include <mutex>

#include "execute/bound_call.h"
#include "execute/replay_policy.h"

namespace fusewright {

/// Its methods may be called from any thread.
class Replays {
 public:
  explicit Replays(const Graph& graph);

  /// Nothing if the call should launch its own kernels, as the first of its kind does.
  std::optional<std::vector<Tensor>> run(const std::shared_ptr<const BoundCall>& bound,
                                         Device& device, llvm::ArrayRef<Argument> arguments,
                                         const RunOptions& options, int32_t* error_flag);

 private:
  struct Replay;

  /// Its recording is a Replay. Null if the call is not to be replayed.
  std::shared_ptr<ReplaySlot> find(const std::shared_ptr<const BoundCall>& bound,
                                   llvm::ArrayRef<Argument> arguments, const RunOptions& options,
                                   const int32_t* error_flag);

  bool suits_graph_;
  std::mutex mutex_;
  /// It is made at the first call, which shows how large the inputs are.
  std::optional<ReplayPolicy> policy_;
};

}  // namespace fusewright
