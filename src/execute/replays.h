// Runs a model's repeated calls from recordings, each with memory of its own.
#pragma once

#include <list>
#include <mutex>

#include "execute/loaded_plan.h"

namespace fusewright {

/// Its methods may be called from any thread.
class Replays {
 public:
  explicit Replays(const Graph& graph);

  /// Nothing if the call should launch its own kernels, as the first of its kind does.
  std::optional<std::vector<Tensor>> run(const std::shared_ptr<const LoadedPlan>& plan,
                                         Device& device, llvm::ArrayRef<Argument> arguments,
                                         const RunOptions& options, int32_t* error_flag);

 private:
  struct Replay;

  /// Null the first time.
  std::shared_ptr<Replay> find(const std::shared_ptr<const LoadedPlan>& plan, Stream stream);

  bool suits_graph_;
  std::mutex mutex_;
  /// The latest first.
  std::list<std::shared_ptr<Replay>> replays_;
};

}  // namespace fusewright
