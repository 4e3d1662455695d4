// A plan whose kernels are on a device, ready to launch.
#pragma once

#include "device/argument_holder.h"
#include "device/device.h"
#include "execute/plan.h"
#include "fusewright/executable.h"

namespace fusewright {

class LoadedPlan {
 public:
  /// The program and the device must outlive it.
  LoadedPlan(const Program& program, Plan plan, Device& device);

  const Plan& plan() const { return plan_; }
  /// Whether a kernel may set the error flag.
  bool checksIndices() const { return checks_indices_; }

  /// The arguments are complete, and have the facts that the plan was made for.
  std::vector<Tensor> run(llvm::ArrayRef<Argument> arguments, const RunOptions& options,
                          int32_t* error_flag) const;

 private:
  /// Each buffer that is alive. Those of inputs and outputs have no owner here.
  using Memory = llvm::SmallDenseMap<BufferId, std::shared_ptr<void>, 16>;

  void runOpaque(const OpaqueStep& step, const RunOptions& options, Memory& memory) const;
  std::shared_ptr<void> allocate(int64_t bytes, const RunOptions& options) const;
  std::vector<Tensor> makeOutputs(llvm::ArrayRef<Argument> arguments,
                                  const RunOptions& options) const;
  llvm::DenseMap<NodeId, Scalar> evaluateOnHost(llvm::ArrayRef<Argument> arguments) const;

  const Graph& graph_;
  Plan plan_;
  Device& device_;
  std::vector<std::shared_ptr<LoadedKernel>> kernels_;
  std::vector<KernelArgumentHolder> holders_;
  bool checks_indices_ = false;
};

}  // namespace fusewright
