// Runs one fusion. This note explains every level of planning and caching on the way.
//
// WHAT IS MADE
//
// Each level is made from the one above it, and serves the same calls or fewer.
//
//   Graph       The fusion as it was written. It serves every call.
//   Program     The graph after the rewrites of plan/passes.cpp. It serves one kind of device (CPU
//               or GPU), one mode (batch-invariant or not), and the sizes that meet its guards,
//               such as "this head size is at most 576".
//   Plan        The program cut into segments, each scheduled and lowered to Kernel IR. A *class
//               plan* serves a CallClass: a range for each named size, with one alignment and one
//               order of axes for each argument. Its numbers are formulas over the sizes. An *exact
//               plan* serves the shapes and strides of one call.
//   LaunchPlan  All that running needs of a plan: what to allocate, launch and release, still as
//               formulas. A bundle stores launch plans and their binaries.
//   LoadedPlan  A launch plan whose kernels and weights are on one device.
//   BoundCall   A loaded plan with its formulas evaluated for one call's sizes: grids, kernel
//               parameters, buffer sizes and the libraries' products. It lacks only addresses.
//
// THE WAY OF ONE CALL
//
// 1. Executor::prepare makes a CallKey of the device, the mode, the given sizes, and the arguments'
//    dtypes, shapes, strides, alignment and overlap. If it has a BoundCall for that key, the call
//    goes straight to step 6. This is the usual case, and takes only a shared lock.
// 2. Planner::bind checks the arguments and infers the named sizes. It looks for a Program whose
//    guards they meet, and runs the passes if it has none.
// 3. If the fusion came from a bundle with an entry for the call, that entry is loaded, once for
//    each device, and the call goes on to step 5. The entry has its own rewritten graph and its
//    binaries, so it needs no compiler and uses neither kernel cache.
// 4. chooseClassOrExact (plan/choose_plan.h) takes the plan of the call's class, which the planner
//    has kept or now makes. It makes an exact plan instead if the call has no class (as when all
//    sizes are fixed), if no plan can be proved right for the whole class, or if the class plan's
//    32-bit indices are too narrow. A new plan asks the device for its kernels. The device looks in
//    memory (cache/kernel_cache.h), then on disk (cache/disk_cache.h), and only then compiles.
//    Both caches know a kernel by its code without the names, so plans and fusions share kernels.
// 5. The loaded plan is bound to the call's sizes, and the executor keeps that BoundCall.
// 6. BoundCall::run allocates, fills in the addresses and launches. If a call of a model (a fusion
//    with weights) repeats on a GPU, Replays may record these launches as a CUDA graph, and from
//    then on replays that.
//
// WHAT IS KEPT
//
//   Owner     Key                         Value       Limit
//   Executor  CallKey                     BoundCall   1,024, or 128 with products; oldest out first
//   Planner   Target and guards           Program     None
//   Planner   Device, program, CallClass  LoadedPlan  256; then all are dropped
//   Planner   Device, bundle entry        LoadedPlan  None
//   Replays   BoundCall, stream, inputs   Recording   See replay_policy.h
//
// An exact plan lives only as long as its BoundCall. Nothing in this table outlives the executor,
// so a new process plans again, and finds only the kernels on disk. Which plan a call gets never
// depends on the calls before it, so the caches change how long a call takes, and never its result.
#pragma once

#include <deque>

#include "execute/error_flags.h"
#include "execute/planner.h"
#include "execute/replays.h"
#include "llvm/ADT/StringMap.h"
#include "support/fork_guard.h"

namespace fusewright {

/// Its methods may be called from any thread. A device must outlive it.
class Executor {
 public:
  explicit Executor(const Graph& graph, std::shared_ptr<const Bundle> bundle = nullptr)
      : planner_(std::make_shared<Planner>(graph, std::move(bundle))), replays_(graph) {}

  const Graph& graph() const { return planner_->graph(); }

  /// Does steps 1 to 5, which read no tensor's data.
  std::shared_ptr<const BoundCall> prepare(Device& device, llvm::ArrayRef<Argument> arguments,
                                           const RunOptions& options);
  /// Does all the steps. BoundCall::run explains `spent`.
  std::vector<Tensor> run(Device& device, llvm::ArrayRef<Argument> arguments,
                          const RunOptions& options, std::vector<Argument>* spent = nullptr);

  /// Throws, once, if a finished kernel met an index out of range or failed a check.
  void raiseIndexErrors();

 private:
  const ErrorFlags& errorFlagsFor(Device& device, const Graph& graph);

  std::shared_ptr<Planner> planner_;
  /// A call that hits the cache takes this lock shared, so it waits for no other such call.
  ForkSafeSharedMutex mutex_;
  /// Indexed by the bytes of a CallKey.
  llvm::StringMap<std::shared_ptr<const BoundCall>> bound_calls_;
  /// The keys of `bound_calls_`, oldest first.
  std::deque<llvm::StringRef> arrivals_;
  std::map<std::pair<Device*, const Graph*>, ErrorFlags> error_flags_;
  std::atomic<bool> has_error_flags_ = false;
  /// Declared last, and so destroyed first, since queued replays use the weights and the flags.
  Replays replays_;
};

/// Runs the call on the reference evaluator: on the CPU, op by op.
std::vector<Tensor> runReference(const Graph& graph, llvm::ArrayRef<Argument> arguments,
                                 const RunOptions& options);

}  // namespace fusewright
