// A call planned for a chip that need not be there.
#pragma once

#include "plan/choose_plan.h"
#include "tooling/tooling.h"

namespace fusewright {

DeviceInfo infoOf(const Chip& chip, bool batch_invariant);
/// A PlanEmitter that generates the code of the plan's kernels, and discards it.
void tryToEmit(const Plan& plan, const Chip& chip);

struct PlannedCall {
  /// Plans the call as if its tensors had been copied to that chip.
  PlannedCall(const Fusion& fusion, const Call& call, const Chip& chip);
  /// Plans the call for the device at `place`, where its tensors are.
  PlannedCall(const Fusion& fusion, const Call& call, Place place);

  /// The least traffic that the call could have: the used parts of each input and weight read once,
  /// and each output written once.
  int64_t leastBytes() const;

  int64_t valueOf(Quantity quantity) const {
    return quantity.extent().evaluate(inUnits(binding.sizes, plan.ranges()));
  }
  /// The step's RuntimeInfo for the sizes of this call. `step.runtime` is for the class's typical
  /// call.
  RuntimeInfo runtimeOf(const Step& step) const;

  Chip chip;
  DeviceInfo device;
  Program program;
  Binding binding;
  Plan plan;

 private:
  PlannedCall(const Fusion& fusion, const Call& call, const Chip& chip, DeviceInfo info,
              Place place);
};

}  // namespace fusewright
