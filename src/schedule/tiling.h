// Choices that several scheduler entries share.
#pragma once

#include "schedule/schedule.h"

namespace fusewright {

/// Small blocks leave an SM soon after their last load, so that the next ones start sooner; with
/// fewer threads than this, the limit on blocks for each SM leaves threads unused.
constexpr int small_block = 128;

/// The least power of two that is at least `wanted`, within [1, limit].
int powerOfTwoFor(int64_t wanted, int limit);

/// How many elements a thread takes at once along `run`.
int chooseVector(const RuntimeInfo& runtime, llvm::ArrayRef<int> run);

/// How many vectors a thread must load at once to keep DRAM busy, if `threads` run on each SM.
int vectorsInFlight(const RuntimeInfo& runtime, const DeviceInfo& device, int vector, int threads);

/// The reduced and the parallel group, for a kernel whose rows each stay in one block.
/// `row_threads` limits the threads that share a row along the innermost axis.
Schedule tileRows(const RuntimeInfo& runtime, const DeviceInfo& device, int row_threads);

/// Whether rows are so few and so long that more launches, which spread each over the chip, are
/// faster.
bool leavesSmsIdle(const Schedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device);
Refusal tooFewBlocks(const Schedule& schedule, const RuntimeInfo& runtime);

/// Shares each row among enough blocks to fill the chip, unless it is too short to be worth it.
void splitRows(Schedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device);

/// For the entries that map no rows.
std::optional<Refusal> whyNotElementwise(const RuntimeInfo& runtime);

}  // namespace fusewright
