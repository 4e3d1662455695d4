// A rough model of a kernel's time, good for comparing ways to cut a fusion.
#pragma once

#include "schedule/library.h"
#include "schedule/schedule.h"
#include "schedule/tile_schedule.h"

namespace fusewright {

double estimateNanoseconds(const Schedule& schedule, const RuntimeInfo& runtime,
                           const DeviceInfo& device);
double estimateNanoseconds(const TileSchedule& schedule, const RuntimeInfo& runtime,
                           const DeviceInfo& device);
double estimateNanoseconds(const LibraryCall& call, const RuntimeInfo& runtime,
                           const DeviceInfo& device);

// The parts of those estimates.

constexpr double launch_ns = 2000;

/// The multiply-adds that one SM or core does in a nanosecond, on operands of this type.
double multiplicationRate(DType dtype, const DeviceInfo& device);
/// The time that memory alone would take.
double movingNanoseconds(const Schedule& schedule, const RuntimeInfo& runtime,
                         const DeviceInfo& device);
double estimateMatmulNanoseconds(const TileSchedule& schedule, const RuntimeInfo& runtime,
                                 const DeviceInfo& device);

}  // namespace fusewright
