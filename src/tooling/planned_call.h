// A call planned for a chip that need not be there.
#pragma once

#include "plan/choose_plan.h"
#include "tooling/tooling.h"

namespace fusewright {

DeviceInfo infoOf(const Chip& chip, bool batch_invariant);
/// Emits the plan's kernels and drops them, as a PlanEmitter.
void tryToEmit(const Plan& plan, const Chip& chip);

struct PlannedCall {
  /// As if the call's tensors were copied to that chip.
  PlannedCall(const Fusion& fusion, const Call& call, const Chip& chip);
  /// For the device at `place`, where the call's tensors are.
  PlannedCall(const Fusion& fusion, const Call& call, Place place);

  /// Each input and weight read once, as far as it is read at all, and each output written once.
  int64_t leastBytes() const;

  int64_t valueOf(Quantity quantity) const {
    return quantity.extent().evaluate(inUnits(binding.sizes, plan.ranges()));
  }
  /// With the sizes of this call, where the step's own has those of a typical one.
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
