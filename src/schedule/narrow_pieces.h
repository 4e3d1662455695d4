// Schedules a GPU's cat of many narrow pieces along the innermost axis, as of a table's features.
// A kernel for each piece would write parts of sectors. Here one kernel writes whole rows: a thread
// finds the piece of its column once, and copies that column of many rows.
#pragma once

#include "schedule/schedule.h"

namespace fusewright {

/// Nothing if the kernel is no such cat, or computes much.
std::optional<Schedule> copyNarrowPieces(const RuntimeInfo& runtime, const DeviceInfo& device);

}  // namespace fusewright
