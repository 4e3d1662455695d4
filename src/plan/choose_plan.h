// Decides whether a call runs the plan of its whole class, or an exact plan for its sizes alone.
#pragma once

#include "plan/launch_plan.h"
#include "plan/plan.h"

namespace fusewright {

/// The calls that share a class plan: their sizes lie in one size class, and their arguments have
/// the same alignment, aliasing and order of axes in memory.
struct CallClass {
  SizeClass sizes;
  /// The arguments of the class's typical call.
  std::vector<ArgumentFacts> facts;

  auto operator<=>(const CallClass&) const = default;
};

/// Returns nothing if the class would hold only this call, or if an input whose shape varies in the
/// class has gaps in its memory or is passed by value.
std::optional<CallClass> classOfCall(const Graph& graph, SizeClass sizes,
                                     llvm::ArrayRef<ArgumentFacts> facts);

/// Generates the code of a plan's kernels. A back end reasons about the plan's formulas too, so it
/// may still find that the plan cannot serve its whole class, and throw TooGeneral.
using PlanEmitter = llvm::function_ref<void(const Plan&)>;

/// Returns nothing if some step of planning or emitting cannot be proved right for the whole class.
std::optional<Plan> makeClassPlan(const Program& program, const CallClass& calls,
                                  const DeviceInfo& device, PlanEmitter emit,
                                  const Rescheduler& reschedule = nullptr);

/// The one place that chooses between the two kinds of plan. Running, `explain`, `bench`, bundles
/// and the tests differ only in how they come by a plan: from a cache, or by making it.
///
/// A `Result` points to something with a `launch_plan`. `class_plan` returns an empty one if the
/// class has no plan.
template <class Result>
Result chooseClassOrExact(const Graph& graph, const Sizes& sizes, SizeClass size_class,
                          llvm::ArrayRef<ArgumentFacts> facts,
                          llvm::function_ref<Result(const CallClass&)> class_plan,
                          llvm::function_ref<Result()> exact_plan) {
  if (const std::optional<CallClass> calls = classOfCall(graph, std::move(size_class), facts)) {
    Result result = class_plan(*calls);
    // The call may still be too large for the class plan's 32-bit indices.
    if (result && result->launch_plan.serves(sizes)) return result;
  }
  return exact_plan();
}

/// The Result of chooseClassOrExact for those who load nothing onto a device.
struct ChosenPlan {
  ChosenPlan(const Graph& graph, Plan chosen)
      : plan(std::move(chosen)), launch_plan(launchPlanOf(graph, plan)) {}

  Plan plan;
  LaunchPlan launch_plan;
};

struct PlanOptions {
  PlanEmitter emit;
  Rescheduler reschedule;
  /// Replaces the size class that the program's classifier would give the call.
  std::optional<SizeClass> size_class;
};

/// Makes the plan that an Executor would run for the call.
Plan choosePlan(const Program& program, const Binding& binding, llvm::ArrayRef<ArgumentFacts> facts,
                const DeviceInfo& device, const PlanOptions& options);

}  // namespace fusewright
