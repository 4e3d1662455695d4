// The scheduler entries' heuristics for a CPU. A block is one thread there, which loops over its
// tile vector by vector. Nothing here knows the number of threads, so no result depends on it.
#pragma once

#include "ir/segment.h"
#include "schedule/validity.h"

namespace fusewright {

/// As f32, this many points stay in an L1 cache of 32 KB beside the memory that streams through it.
constexpr int64_t cpu_tile_points = 4096;

/// Starts a schedule whose first group has the vector. Each other axis is a group of its own, in
/// memory order, so that no loop has to divide. Only a scan's axes share a group.
Schedule startCpuSchedule(const RuntimeInfo& runtime, const DeviceInfo& device);
/// The widest vector that suits a group with these axes.
int cpuVector(const RuntimeInfo& runtime, const DeviceInfo& device, const AxisList& axes);

/// Whether an access goes along this axis and reads its elements several times, as a sliding window
/// does.
bool hasOverlappingWindows(const RuntimeInfo& runtime, int axis);

/// Cuts the group into equal tiles of at most `limit` points.
void tileGroup(AxisGroup& group, const RuntimeInfo& runtime, int64_t limit);
/// How many points one block's tile has.
int64_t tilePoints(const Schedule& schedule);

Schedule cpuPointwise(const RuntimeInfo& runtime, const DeviceInfo& device);
/// Square tiles, for accesses that are contiguous along `across`.
Schedule cpuTranspose(const RuntimeInfo& runtime, const DeviceInfo& device, int across);

/// Schedules reductions, normalizations and scans.
OrRefusal<Schedule> cpuRows(const RuntimeInfo& runtime, const DeviceInfo& device);
/// Each block loops along whole rows, so that one launch finishes them.
Schedule cpuWholeRows(const RuntimeInfo& runtime, const DeviceInfo& device);

}  // namespace fusewright
