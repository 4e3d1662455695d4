// The scheduler entry for thin matmuls, and what their main loop needs of a TileSchedule.
// thin_info.h defines the terms.
#pragma once

#include "ir/segment.h"
#include "schedule/runtime_info.h"
#include "schedule/tile_schedule.h"

namespace fusewright {

/// The columns of one mma.sync instruction.
constexpr int mma_columns = 8;
/// The threads that load neighbouring vectors of one row.
constexpr int quad_threads = 4;

OrRefusal<TileSchedule> scheduleThinMatmul(const RuntimeInfo& runtime, const DeviceInfo& device);

int thinSharedBytes(const TileSchedule& schedule, const RuntimeInfo& runtime);
std::optional<std::string> whyInvalidThinMatmul(const TileSchedule& schedule,
                                                const RuntimeInfo& runtime,
                                                const DeviceInfo& device);
double estimateThinNanoseconds(const TileSchedule& schedule, const RuntimeInfo& runtime,
                               const DeviceInfo& device);
std::string describeThinSchedule(const TileSchedule& schedule, const RuntimeInfo& runtime);

}  // namespace fusewright
