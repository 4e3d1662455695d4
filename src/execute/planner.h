// Finds the recipe for a new kind of call: in a bundle, among those of earlier calls, or by
// planning.
#pragma once

#include <memory>

#include "bundle/bundle.h"
#include "execute/loaded_plan.h"
#include "plan/general_plan.h"
#include "support/fork_guard.h"

namespace fusewright {

/// Its methods may be called from any thread. It plans and compiles in tasks on library threads. An
/// interrupted task outlives its caller, so it shares the ownership of the planner.
class Planner : public std::enable_shared_from_this<Planner> {
 public:
  Planner(const Graph& graph, std::shared_ptr<const Bundle> bundle);

  const Graph& graph() const { return graph_; }
  std::shared_ptr<const LoadedPlan> planFor(Device& device, llvm::ArrayRef<Argument> arguments,
                                            const RunOptions& options);

 private:
  using Loaded = std::shared_ptr<const LoadedRecipe>;
  struct VariantKey {
    Libraries libraries;
    bool is_for_cpu;
    bool batch_invariant;

    auto operator<=>(const VariantKey&) const = default;
  };

  /// The graph as one kind of device runs it, with or without batch invariance.
  struct Variant {
    Variant(const Graph& graph, VariantKey key)
        : program(graph, key.libraries, key.is_for_cpu),
          classifier(program.graph, key.batch_invariant) {}

    Program program;
    SizeClassifier classifier;
  };

  struct Request {
    Device& device;
    const Variant& variant;
    Binding binding;
    std::vector<ArgumentFacts> facts;
    bool batch_invariant;
  };

  const Variant& variantFor(VariantKey key);
  std::shared_ptr<const LoadedPlan> withBundle(Request request);
  Loaded load(const Bundle::Found& found, Device& device);
  /// Null if the call needs a plan of its own.
  Loaded forClass(const Request& request);
  Loaded compile(const Request& request);

  Graph graph_;
  std::shared_ptr<const Bundle> bundle_;
  /// FUSEWRIGHT_BATCH_INVARIANT asks for that mode in every call.
  bool always_invariant_;

  ForkSafeMutex mutex_;
  std::map<VariantKey, std::unique_ptr<const Variant>> variants_;
  std::map<std::tuple<Device*, const Variant*, CallClass>, Loaded> by_class_;
  std::map<std::pair<Device*, const Bundle::Entry*>, Loaded> by_entry_;
};

}  // namespace fusewright
