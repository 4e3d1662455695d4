// A plan whose kernels are on a device, ready to launch.
#pragma once

#include <atomic>

#include "device/product.h"
#include "execute/call_state.h"
#include "plan/recipe.h"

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
  /// The memory of the graph's weights on the device.
  std::vector<std::shared_ptr<void>> weights;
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
  bool hasProducts() const { return !products_.empty(); }
  /// Of generated kernels and of libraries' products.
  int64_t launchCount() const { return std::ssize(launches_) + std::ssize(products_); }
  bool wouldCheck(const RunOptions& options) const {
    return (options.check || always_checks_) && !checked_ && loaded_->plan;
  }
  /// What a call with an arena allocates, in order: that, and then its outputs.
  std::vector<int64_t> blockBytes() const;

  /// The arguments have the facts that the plan was made for. `spent` may name them too: it is
  /// emptied before the first kernel, so that each can go after its last. On a CPU `error_flag` may
  /// be null, and then the first kernel that meets a fault ends the call with an exception.
  std::vector<Tensor> run(llvm::ArrayRef<Argument> arguments, const RunOptions& options,
                          int32_t* error_flag, std::vector<Argument>* spent = nullptr) const;

 private:
  struct Launch {
    Grid grid;
    KernelArgumentHolder holder;
  };

  struct Block {
    int64_t bytes = 0;
    /// Unless it is allocated alone.
    std::optional<int64_t> arena_offset;
    /// A value in it that leaves the call, as an output or as an operand of an opaque call.
    std::optional<NodeId> result;
  };

  struct ProductCall {
    std::unique_ptr<LoadedProduct> library;
    /// For profilers.
    std::string name;
    size_t action = 0;
    Block workspace;
  };

  void loadProducts();
  void layOutArena(const Sizes& units);
  std::shared_ptr<void> memoryOf(const Block& block, const CallState& call) const;
  void runProduct(NodeId id, const ProductCall& product, const CallState& call) const;
  void runActions(CallState& call, int32_t* error_flag) const;
  void runOpaque(const Recipe::Action& action, CallState& call) const;
  Tensor tensorOf(NodeId id, const CallState& call) const;

  std::shared_ptr<const LoadedRecipe> loaded_;
  Binding binding_;
  // The recipe's numbers, in its order.
  std::vector<Launch> launches_;
  std::vector<ProductCall> products_;
  std::vector<Block> blocks_;
  llvm::SmallDenseMap<NodeId, Location, 4> locations_;
  /// With room to align it; 0 if there is none.
  int64_t arena_bytes_ = 0;

  bool checks_indices_ = false;
  /// FUSEWRIGHT_CHECK asks for check mode.
  bool always_checks_ = false;
  /// Whether a run has passed check mode.
  mutable std::atomic<bool> checked_ = false;
};

}  // namespace fusewright
