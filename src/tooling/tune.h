// Searches for faster schedules than the heuristics choose.
#pragma once

#include "tooling/rotation.h"

namespace fusewright {

/// For each kernel in turn, climbs from the chosen schedule to faster neighbours.
std::vector<TunedSchedule> tuneSchedules(Rotation& rotation);

}  // namespace fusewright
