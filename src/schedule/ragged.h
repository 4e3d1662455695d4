// The scheduler entry for a reduction whose rows have lengths that depend on data.
#pragma once

#include "ir/segment.h"
#include "schedule/schedule.h"

namespace fusewright {

OrRefusal<Schedule> scheduleRagged(const RuntimeInfo& runtime, const DeviceInfo& device);

}  // namespace fusewright
