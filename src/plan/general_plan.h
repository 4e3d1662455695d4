// Plans that serve a whole class of calls.
#pragma once

#include "plan/plan.h"
#include "plan/size_classes.h"

namespace fusewright {

struct CallClass {
  SizeClass sizes;
  /// Of the typical call.
  std::vector<ArgumentFacts> facts;

  auto operator<=>(const CallClass&) const = default;
};

/// Nothing if the class would hold only this call, or if an input whose shape varies in it has gaps
/// in its memory or is passed by value.
std::optional<CallClass> classOfCall(const Graph& graph, SizeClass sizes,
                                     llvm::ArrayRef<ArgumentFacts> facts);

/// Writes a plan's kernels as code. That works on its formulas too, and so may fail for them.
using PlanEmitter = llvm::function_ref<void(const Plan&)>;

/// Nothing if some step of planning or emitting cannot be proved right for the whole class.
std::optional<Plan> makeGeneralPlan(const Program& program, const CallClass& calls,
                                    const DeviceInfo& device, PlanEmitter emit,
                                    const Rescheduler& reschedule = nullptr);

/// The plan of the call's class if that serves it, or else an exact one: what an Executor runs.
Plan choosePlan(const Program& program, const Binding& binding, llvm::ArrayRef<ArgumentFacts> facts,
                const DeviceInfo& device, PlanEmitter emit,
                const Rescheduler& reschedule = nullptr);

}  // namespace fusewright
