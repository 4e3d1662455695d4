// Replays a model's repeated calls from recordings, which are CUDA graphs. Each recording has its
// own memory for intermediates.
#pragma once

#include <mutex>

#include "execute/bound_call.h"
#include "execute/replay_policy.h"

namespace fusewright {

/// Its methods may be called from any thread.
class Replays {
 public:
  explicit Replays(const Graph& graph);

  /// Returns the outputs, or nothing if the call is not replayed and must launch its kernels
  /// itself, as the first call of each kind does.
  std::optional<std::vector<Tensor>> run(const std::shared_ptr<const BoundCall>& bound,
                                         Device& device, llvm::ArrayRef<Argument> arguments,
                                         const RunOptions& options, int32_t* error_flag);

 private:
  struct Replay;

  /// Returns null if the call is not to be replayed. The slot's `recording` points to a Replay.
  std::shared_ptr<ReplaySlot> find(const std::shared_ptr<const BoundCall>& bound,
                                   llvm::ArrayRef<Argument> arguments, const RunOptions& options,
                                   const int32_t* error_flag);

  bool suits_graph_;
  std::mutex mutex_;
  /// It is made at the first call, which shows how large the inputs are.
  std::optional<ReplayPolicy> policy_;
};

}  // namespace fusewright
