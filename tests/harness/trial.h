// Runs a graph on the test device and on the reference evaluator, and compares them.
#pragma once

#include "execute/bound_call.h"
#include "plan/choose_plan.h"
#include "reference/compare.h"

namespace fusewright {

enum class Products : uint8_t { MmaSync, Wgmma };

struct TrialOptions {
  Sizes sizes;
  /// For each output; those past the end must match exactly.
  std::vector<Match> matches;
  Rescheduler reschedule;
  /// Breaks the plan, to show that a trial notices.
  std::function<void(Plan&)> sabotage;
  /// A trial runs the plan that an Executor would choose. If this is set, it may change the call's
  /// size class first, and the trial throws TooGeneral unless the call then gets a class plan.
  std::function<void(SizeClass&)> generalize;
  bool batch_invariant = false;
  /// If set, attention and matmuls are planned for just this instruction, on a device that has it.
  /// A matmul is then generated, with all that can be fused, even if a library would be faster.
  std::optional<Products> products;
  /// If set, the plan is for a GPU with so many.
  int sm_count = 0;
  /// Puts the call in no size class, so that it gets an exact plan.
  bool exact = false;
  /// See the field of this name in DeviceInfo.
  bool specializes_always = false;
};

/// The chip that a trial with these options plans for.
DeviceInfo plannedDevice(const TrialOptions& options);

/// Making many trials before running any lets the emulator compile their kernels at once.
class Trial {
 public:
  /// The arguments are on the CPU. Those with one owner share memory on the device too.
  Trial(const Graph& graph, std::vector<Argument> arguments, TrialOptions options = {});

  const Plan& plan() const { return loaded_->plan(); }

  /// What is wrong, if anything: an output, a byte of the inputs' memory, or a fault. The
  /// reference evaluator runs last, and writes its in-place outputs into the arguments.
  std::optional<std::string> run();

  /// The device's, copied to the CPU.
  const std::vector<Tensor>& outputs() const { return outputs_; }

 private:
  /// All the bytes that the arguments with one owner span.
  struct Mirror {
    Tensor on_host;
    Tensor on_device;
  };

  void uploadArguments();
  Plan planFor(const Binding& binding) const;
  std::vector<std::optional<std::string>> differencesFrom(llvm::ArrayRef<Tensor> wanted) const;
  std::optional<std::string> findStrayWrite(llvm::ArrayRef<Tensor> wanted) const;

  Graph graph_;
  std::vector<Argument> arguments_;
  TrialOptions options_;
  DeviceInfo device_;
  std::unique_ptr<Program> program_;
  std::map<void*, Mirror> mirrors_;
  std::vector<Argument> on_device_;
  std::unique_ptr<BoundCall> loaded_;
  std::vector<Tensor> outputs_;
};

}  // namespace fusewright
