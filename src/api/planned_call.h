// A call planned for a chip that need not be there.
#pragma once

#include "api/tooling.h"
#include "execute/plan.h"

namespace fusewright {

struct PlannedCall {
  /// As if the call's tensors were copied to that chip.
  PlannedCall(const Fusion& fusion, const Call& call, const Chip& chip);

  /// Each input read once, as far as it is read at all, and each output written once.
  int64_t leastBytes() const;

  DeviceInfo device;
  Program program;
  Plan plan;
};

}  // namespace fusewright
