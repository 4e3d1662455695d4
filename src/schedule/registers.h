// How many registers a thread of a scheduled kernel needs, and the occupancy that follows.
#pragma once

#include "schedule/schedule.h"

namespace fusewright {

/// An SM allocates each thread's registers in multiples of this.
constexpr int register_granularity = 8;

/// Estimates the registers that ptxas gives each thread if no launch bound limits it, by counting
/// the values that are live at once. It knows loads, reductions and scans, but not the temporaries
/// of costly arithmetic. tests/schedule/registers_test.cpp holds it against ptxas.
///
/// The schedule may be unfinished: an axis that is in no group counts as not unrolled.
int estimateRegisters(const Schedule& schedule, const RuntimeInfo& runtime);

/// The most registers that each thread can have if an SM is to run this many threads.
int registerBudget(int threads, const DeviceInfo& device);

/// How many threads an SM has room for, if each has this many registers.
int threadsPerSm(int registers, const DeviceInfo& device);

/// How many threads for each SM a grid should have if all its blocks are to run in one wave.
int threadsInOneWave(int registers, const DeviceInfo& device);

/// The largest unroll of a group with which a thread needs no more than `budget` registers, or 1 if
/// there is none.
int largestUnroll(Schedule schedule, size_t group, int budget, const RuntimeInfo& runtime);

}  // namespace fusewright
