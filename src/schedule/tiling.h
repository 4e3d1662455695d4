// Choices that several scheduler entries share.
#pragma once

#include "ir/segment.h"
#include "schedule/validity.h"

namespace fusewright {

/// Small blocks leave an SM soon after their last load, so that the next ones start sooner; with
/// fewer threads than this, the limit on blocks for each SM leaves threads unused.
constexpr int small_block = 128;

/// The least power of two that is at least `wanted`, within [1, limit].
int powerOfTwoFor(int64_t wanted, int limit);

/// A schedule with one group, which has these axes, its vector and, if that helps, a skew.
Schedule startSchedule(const RuntimeInfo& runtime, const AxisList& axes, bool may_skew);

/// How many vectors cover a group of the schedule.
int64_t vectorsOf(const Schedule& schedule, const AxisGroup& group, const RuntimeInfo& runtime);

/// With fewer along a row, an instruction would use scraps of the sectors that it touches.
int leastRowThreads(const Schedule& schedule);

/// For each point, the bytes of the operands that vary along the innermost axis and repeat along
/// another.
int weightBytes(const RuntimeInfo& runtime);

/// How many vectors a thread must load at once to keep DRAM busy, if `threads` run on each SM.
int vectorsInFlight(const RuntimeInfo& runtime, const DeviceInfo& device, int vector, int threads);

/// Shares the looped group among as many blocks as run at once, if `threads` do on each SM.
void fillChip(Schedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device,
              int threads);

/// Whether rows are so few and so long that more launches, which spread each over the chip, are
/// faster.
bool leavesSmsIdle(const Schedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device);
Refusal tooFewBlocks(const Schedule& schedule, const RuntimeInfo& runtime);

/// Another launch costs about as much as this many trips to DRAM, one after another.
constexpr int64_t steps_worth_a_launch = 4;

}  // namespace fusewright
