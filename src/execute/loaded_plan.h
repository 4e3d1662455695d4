// A plan whose kernels are on a device, ready to launch.
#pragma once

#include <atomic>

#include "device/argument_holder.h"
#include "execute/call_state.h"

namespace fusewright {

class LoadedPlan {
 public:
  /// The program and the device must outlive it.
  LoadedPlan(const Program& program, Plan plan, Device& device);

  const Plan& plan() const { return plan_; }
  /// Whether a kernel may set the error flag.
  bool checksIndices() const { return checks_indices_; }

  /// The arguments are complete, and have the facts that the plan was made for.
  std::vector<Tensor> run(std::vector<Argument> arguments, const RunOptions& options,
                          int32_t* error_flag) const;

 private:
  struct Launch {
    Grid grid;
    KernelArgumentHolder holder;
    std::shared_ptr<LoadedKernel> kernel;
  };

  void runActions(CallState& call, int32_t* error_flag) const;

  const Graph& graph_;
  Plan plan_;
  Device& device_;
  /// One for each action that is no opaque call.
  std::vector<Launch> launches_;
  bool checks_indices_ = false;
  /// Whether a run has passed check mode.
  mutable std::atomic<bool> checked_ = false;
};

}  // namespace fusewright
