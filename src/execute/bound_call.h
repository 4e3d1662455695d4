// A loaded plan with its formulas evaluated for the sizes of one call, so that it is ready to run.
#pragma once

#include <atomic>

#include "device/product.h"
#include "execute/call_state.h"
#include "execute/loaded_plan.h"

namespace fusewright {

/// It holds no addresses, so it serves every call with the same CallKey.
class BoundCall {
 public:
  /// The launch plan must serve the binding's sizes.
  BoundCall(std::shared_ptr<const LoadedPlan> loaded, Binding binding);
  /// Compiles the plan. The program must outlive it.
  BoundCall(const Program& program, Plan plan, Binding binding, Device& device)
      : BoundCall(std::make_shared<LoadedPlan>(program.graph, std::move(plan), device),
                  std::move(binding)) {}

  const Graph& graph() const { return loaded_->graph; }
  const Plan& plan() const { return loaded_->plan.value(); }
  /// Whether a kernel may set the error flag.
  bool checksIndices() const { return checks_indices_; }
  bool hasProducts() const { return !products_.empty(); }
  /// Counts the generated kernels and the products that libraries run.
  int64_t launchCount() const { return std::ssize(launches_) + std::ssize(products_); }
  bool wouldCheck(const RunOptions& options) const {
    return (options.check || always_checks_) && !checked_ && loaded_->plan;
  }
  /// The bytes of each allocation that a call with an arena makes: the arena, and then the outputs.
  std::vector<int64_t> blockBytes() const;

  /// The arguments must have the facts that the plan was made for.
  ///
  /// A caller that is done with the arguments passes the vector that holds them as `spent`. It is
  /// cleared before the first kernel, so that each tensor is freed after its last use.
  ///
  /// On a CPU `error_flag` may be null. The first kernel that faults then ends the call with an
  /// exception.
  std::vector<Tensor> run(llvm::ArrayRef<Argument> arguments, const RunOptions& options,
                          int32_t* error_flag, std::vector<Argument>* spent = nullptr) const;

 private:
  struct Launch {
    Grid grid;
    KernelArgumentHolder holder;
  };

  struct Block {
    int64_t bytes = 0;
    /// Where it lies in the arena. Empty if it is allocated by itself.
    std::optional<int64_t> arena_offset;
    /// Set if the block holds an output, or an operand of an opaque call: that node.
    std::optional<NodeId> result;
  };

  struct ProductCall {
    std::shared_ptr<LoadedProduct> library;
    /// What profilers call it.
    std::string name;
    size_t action = 0;
    Block workspace;
    /// Whether the library has its second operand already, and needs no address for it.
    bool holds_b = false;
  };

  void loadProducts();
  void layOutArena(const Sizes& units);
  /// The caller's tensor for the output in this block, if it can be the block. Otherwise null.
  const Tensor* givenMemoryFor(const Block& block, const RunOptions& options) const;
  std::shared_ptr<void> memoryOf(const Block& block, const CallState& call) const;
  void runProduct(NodeId id, const ProductCall& product, const CallState& call) const;
  /// Calls `enqueue`, which launches the kernel of this action, and tells the call's observer and
  /// timer.
  void launch(const CallState& call, const std::string& name, size_t action,
              llvm::function_ref<void()> enqueue) const;
  void runActions(CallState& call, int32_t* error_flag) const;
  void runOpaque(const LaunchPlan::Action& action, CallState& call) const;
  Tensor tensorOf(NodeId id, const CallState& call) const;

  std::shared_ptr<const LoadedPlan> loaded_;
  Binding binding_;
  // These follow the order of the launch plan's actions.
  std::vector<Launch> launches_;
  std::vector<ProductCall> products_;
  std::vector<Block> blocks_;
  llvm::SmallDenseMap<NodeId, Location, 4> locations_;
  /// The arena's size, with room to align its start. It is 0 if there is no arena.
  int64_t arena_bytes_ = 0;

  bool checks_indices_ = false;
  /// FUSEWRIGHT_CHECK asks for check mode.
  bool always_checks_ = false;
  /// Whether a run has passed check mode.
  mutable std::atomic<bool> checked_ = false;
};

}  // namespace fusewright
