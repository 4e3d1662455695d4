// Finds the recipe for a new kind of call: in a bundle, among those of earlier calls, or by
// planning.
#pragma once

#include <mutex>

#include "execute/bundle.h"
#include "execute/general_plan.h"
#include "execute/loaded_plan.h"

namespace fusewright {

/// Its methods may be called from any thread.
class Planner {
 public:
  Planner(const Graph& graph, std::shared_ptr<const Bundle> bundle);

  const Graph& graph() const { return graph_; }
  std::shared_ptr<const LoadedPlan> planFor(Device& device, llvm::ArrayRef<Argument> arguments,
                                            const RunOptions& options);

 private:
  using Loaded = std::shared_ptr<const LoadedRecipe>;
  /// The graph as one kind of device runs it, with or without batch invariance.
  struct Variant {
    Variant(const Graph& graph, Libraries libraries, bool batch_invariant)
        : program(graph, libraries), classifier(program.graph, batch_invariant) {}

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

  const Variant& variantFor(Libraries libraries, bool batch_invariant);
  std::shared_ptr<const LoadedPlan> withBundle(Request request);
  Loaded load(const Bundle::Found& found, Device& device);
  /// Null if the call needs a plan of its own.
  Loaded forClass(const Request& request);
  Loaded compile(const Request& request);

  Graph graph_;
  std::shared_ptr<const Bundle> bundle_;
  /// FUSEWRIGHT_BATCH_INVARIANT asks for that mode in every call.
  bool always_invariant_;

  std::mutex mutex_;
  std::map<std::pair<Libraries, bool>, Variant> variants_;
  std::map<std::tuple<Device*, const Variant*, CallClass>, Loaded> by_class_;
  std::map<std::pair<Device*, const Bundle::Entry*>, Loaded> by_entry_;
};

}  // namespace fusewright
