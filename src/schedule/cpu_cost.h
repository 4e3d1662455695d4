// Counts the instructions of a CPU's kernel, for the cost model.
#pragma once

#include "schedule/schedule.h"

namespace fusewright {

/// The unit is that of `RuntimeInfo::instructions`: an instruction on a whole register counts once
/// for each of its f32 lanes.
double countCpuInstructions(const Schedule& schedule, const RuntimeInfo& runtime,
                            const DeviceInfo& device);

}  // namespace fusewright
