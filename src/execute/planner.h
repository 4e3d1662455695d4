// Handles a kind of call that the Executor has not seen: steps 2 to 5 in executor.h.
#pragma once

#include <memory>

#include "bundle/bundle.h"
#include "execute/bound_call.h"
#include "plan/choose_plan.h"
#include "support/fork_guard.h"

namespace fusewright {

/// Whether FUSEWRIGHT_BATCH_INVARIANT asks for batch invariance in every call.
bool isAlwaysBatchInvariant();

/// Its methods may be called from any thread. It rewrites, plans and compiles in tasks on library
/// threads. An interrupted task outlives its caller, so each task shares ownership of the planner.
class Planner : public std::enable_shared_from_this<Planner> {
 public:
  Planner(const Graph& graph, std::shared_ptr<const Bundle> bundle);

  const Graph& graph() const { return graph_; }
  /// Checks the arguments, finds or compiles a plan for them, and binds it to their sizes.
  std::shared_ptr<const BoundCall> bind(Device& device, llvm::ArrayRef<Argument> arguments,
                                        const RunOptions& options);

 private:
  using Loaded = std::shared_ptr<const LoadedPlan>;

  struct Request {
    Device& device;
    const Program& program;
    Binding binding;
    std::vector<ArgumentFacts> facts;

    /// The device's description, in the call's mode.
    DeviceInfo deviceInfo() const;
  };

  const Program& findOrMakeProgram(RewriteTarget target, const Sizes& sizes);
  /// Returns null if no program serves such a call yet. The caller holds the lock.
  const Program* findProgram(RewriteTarget target, const Sizes& sizes) const;
  std::shared_ptr<const BoundCall> bindWithBundle(Request request);
  std::shared_ptr<const BoundCall> bindWithCompiler(Request request);
  Loaded loadEntry(const Bundle::Found& found, Device& device);
  /// Returns null if the class has no plan.
  Loaded loadClassPlan(const Request& request, const CallClass& calls);
  Loaded loadExactPlan(const Request& request);

  Graph graph_;
  std::shared_ptr<const Bundle> bundle_;
  /// The environment or the bundle makes every call batch-invariant.
  bool always_invariant_;

  ForkSafeMutex mutex_;
  std::vector<std::unique_ptr<const Program>> programs_;
  /// A null entry remembers that the class has no plan.
  std::map<std::tuple<Device*, const Program*, CallClass>, Loaded> by_class_;
  std::map<std::pair<Device*, const Bundle::Entry*>, Loaded> by_entry_;
};

}  // namespace fusewright
