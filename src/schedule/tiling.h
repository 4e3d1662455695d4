// Choices that several scheduler entries share.
#pragma once

#include "ir/segment.h"
#include "schedule/validity.h"

namespace fusewright {

/// The preferred size of a block. A small block retires soon after its last load, so the next one
/// starts sooner. With fewer threads, the limit on an SM's blocks would lower the occupancy.
constexpr int small_block = 128;

/// This many threads on each SM keep DRAM busy with a few loads each.
constexpr int saturating_sm_threads = 1024;

/// More loads at once gain no bandwidth, whatever registers a thread has for them.
constexpr int max_vectors_in_flight = 8;

/// The least power of two that is at least `wanted`, within [1, limit].
int powerOfTwoFor(int64_t wanted, int limit);

/// Starts a schedule with one group, which has these axes and the widest vector that suits their
/// accesses. With `may_skew` it also gets a skew, if that aligns a misaligned access.
Schedule startSchedule(const RuntimeInfo& runtime, const AxisList& axes, bool may_skew);

/// How many vectors cover a group of the schedule.
int64_t vectorsOf(const Schedule& schedule, const AxisGroup& group, const RuntimeInfo& runtime);

/// The fewest threads along a row whose accesses still use most of each sector that they touch.
int leastRowThreads(const Schedule& schedule);

/// The bytes for each point of the operands that vary along the innermost axis and are broadcast
/// along another, as a norm's weight is.
int weightBytes(const RuntimeInfo& runtime);

/// How many vectors a thread must load at once to keep DRAM busy, by Little's law, if `threads`
/// have loads in flight on each SM.
int vectorsInFlight(const RuntimeInfo& runtime, const DeviceInfo& device, int vector, int threads);

/// Splits the looped group among as many blocks as run in one wave, if each SM runs `threads`.
void fillChip(Schedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device,
              int threads);

/// Whether rows are so few and so long that it is faster to split each among blocks, in spite of
/// the further launches.
bool leavesSmsIdle(const Schedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device);
Refusal tooFewBlocks(const Schedule& schedule, const RuntimeInfo& runtime);

/// Another launch takes about as long as this many steps of a loop, which each wait for DRAM.
constexpr int64_t steps_worth_a_launch = 4;

}  // namespace fusewright
