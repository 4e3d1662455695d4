// The scheduler entry for sorts, and what a sort needs of any schedule.
#pragma once

#include "ir/segment.h"
#include "schedule/schedule.h"

namespace fusewright {

/// The shared memory through which a GPU's warps exchange keys. runtime/sort.cuh has the same size.
constexpr int sort_exchange_bytes = 8192;

/// Takes a sort, together with any reductions, scans and other sorts along the same axes.
OrRefusal<Schedule> scheduleSort(const RuntimeInfo& runtime, const DeviceInfo& device);

std::optional<std::string> whySortInvalid(const ReductionInfo& sort, const Schedule& schedule,
                                          const RuntimeInfo& runtime);

}  // namespace fusewright
