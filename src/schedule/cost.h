// A rough model of a kernel's time, good for comparing ways to cut a fusion.
#pragma once

#include "schedule/schedule.h"

namespace fusewright {

double estimateNanoseconds(const Schedule& schedule, const RuntimeInfo& runtime,
                           const DeviceInfo& device);

}  // namespace fusewright
