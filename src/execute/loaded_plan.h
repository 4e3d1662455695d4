// A plan whose kernels are on a device, ready to launch.
#pragma once

#include <atomic>

#include "execute/call_state.h"
#include "execute/recipe.h"

namespace fusewright {

/// For all the sizes of a recipe. The graph and the device must outlive it.
struct LoadedRecipe {
  LoadedRecipe(const Graph& graph, Recipe recipe, Device& device,
               std::vector<std::shared_ptr<LoadedKernel>> kernels);
  /// Compiles the plan's kernels.
  LoadedRecipe(const Graph& graph, Plan plan, Device& device);

  const Graph& graph;
  Device& device;
  Recipe recipe;
  /// One for each launch.
  std::vector<std::shared_ptr<LoadedKernel>> kernels;
  /// For check mode. A bundle has none.
  std::optional<Plan> plan;
};

/// For the sizes of one call.
class LoadedPlan {
 public:
  /// The recipe must serve the binding's sizes.
  LoadedPlan(std::shared_ptr<const LoadedRecipe> loaded, Binding binding);
  /// Compiles the plan. The program must outlive it.
  LoadedPlan(const Program& program, Plan plan, Binding binding, Device& device)
      : LoadedPlan(std::make_shared<LoadedRecipe>(program.graph, std::move(plan), device),
                   std::move(binding)) {}

  const Graph& graph() const { return loaded_->graph; }
  const Plan& plan() const { return loaded_->plan.value(); }
  /// Whether a kernel may set the error flag.
  bool checksIndices() const { return checks_indices_; }

  /// The arguments have the facts that the plan was made for. `spent` may name them too: it is
  /// emptied before the first kernel, so that each can go after its last.
  std::vector<Tensor> run(llvm::ArrayRef<Argument> arguments, const RunOptions& options,
                          int32_t* error_flag, std::vector<Argument>* spent = nullptr) const;

 private:
  struct Launch {
    Grid grid;
    KernelArgumentHolder holder;
  };

  void runActions(CallState& call, int32_t* error_flag) const;
  void runOpaque(const Recipe::Action& action, CallState& call) const;
  Tensor tensorOf(NodeId id, const CallState& call) const;

  std::shared_ptr<const LoadedRecipe> loaded_;
  Binding binding_;
  // The recipe's numbers, in its order.
  std::vector<Launch> launches_;
  std::vector<int64_t> allocated_bytes_;
  llvm::SmallDenseMap<NodeId, std::pair<BufferId, std::vector<int64_t>>, 4> layouts_;

  bool checks_indices_ = false;
  /// FUSEWRIGHT_CHECK asks for check mode.
  bool always_checks_ = false;
  /// Whether a run has passed check mode.
  mutable std::atomic<bool> checked_ = false;
};

}  // namespace fusewright
