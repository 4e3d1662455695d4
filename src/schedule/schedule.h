// A mapping from an iteration space to the machine.
#pragma once

#include <string>

#include "schedule/device_info.h"
#include "schedule/runtime_info.h"

namespace fusewright {

/// Axes that are flattened into one index, whose digits are, from the most significant:
///
///     serial, grid, cluster, unroll, thread, vector
///
/// A block holds a tile of unroll * threads * vector points at a time, and a cluster a span of
/// neighbouring tiles. The grid covers the spans, unless the group is looped.
struct AxisGroup {
  /// Innermost first.
  AxisList axes;
  /// Powers of two, except the unroll. Only the first group may have a vector, and only one a
  /// cluster.
  int vector = 1;
  int threads = 1;
  int unroll = 1;
  int cluster = 1;
  /// `splits` clusters share the spans, and each loops over its own. At most one group is looped.
  bool looped = false;
  int64_t splits = 1;

  int tile() const { return unroll * threads * vector; }
  int64_t span() const { return int64_t{tile()} * cluster; }
  Dependencies axisSet() const;
  bool isInside(Dependencies set) const { return !axes.empty() && (axisSet() & ~set) == 0; }
  bool operator==(const AxisGroup&) const = default;
};

/// A reduction runs over the groups inside its axes. If the grid covers one of them, or a group has
/// only some of its axes, blocks store partial states and another launch finishes it.
struct Schedule {
  /// Neighbouring threads, and neighbouring blocks, differ in the first group.
  llvm::SmallVector<AxisGroup, 3> groups;
  /// The loads and stores that pass through shared memory. They touch global memory with
  /// `staged_group` innermost, whatever the order of the groups.
  llvm::SmallVector<int, 4> staged;
  int staged_group = 0;
  /// Each block that shares the looped group takes one stretch of it, as a scan needs. Otherwise
  /// they take turns, so that the grid as a whole moves through memory in order.
  bool in_stretches = false;
  /// An access, or -1. The first group starts early by less than a vector, so that the vectors of
  /// this access are aligned in every row.
  int skewed_for = -1;
  /// Only the narrowest values wait for a reduction: in registers, or in shared memory if a loop
  /// runs along the row. Otherwise values wait as they are, and a loop reads its row again.
  bool packs = false;
  /// Each step of the loop asks L2 for what the next will load.
  bool prefetches = false;
  /// Small operands that are needed after a reduction are loaded before it too.
  bool loads_early = false;
  /// Blocks and the loop start at the end, where the kernel before has left data in L2.
  bool backwards = false;
  /// The compiler must leave registers for this many blocks on an SM; 0 leaves it free.
  int resident = 0;
  int index_bits = 32;

  int threads() const;
  /// A CPU's block is one thread. Its unrolled loops stay loops, what waits lies in the caches, and
  /// a staged access is transposed in registers.
  bool isForCpu() const { return threads() == 1; }
  int cluster() const;
  /// The looped group, or null.
  const AxisGroup* looped() const;
  AxisGroup* looped();

  /// How many spans cover a group.
  int64_t spans(const AxisGroup& group, const RuntimeInfo& runtime) const;
  /// Its grid digit.
  int64_t clusters(const AxisGroup& group, const RuntimeInfo& runtime) const;
  int64_t blocks(const RuntimeInfo& runtime) const;
  /// Of the loop.
  int64_t steps(const RuntimeInfo& runtime) const;

  /// Whether one launch completes a reduction or scan over these axes; or all that there are.
  bool finishes(Dependencies along, const RuntimeInfo& runtime) const;
  bool finishes(const RuntimeInfo& runtime) const;
  bool operator==(const Schedule&) const = default;
};

/// How threads share a reduction: in each of `cluster` blocks, `count` of the `threads` hold one
/// row. They are `stride` apart.
struct ReductionThreads {
  int threads = 1;
  int stride = 1;
  int count = 1;
  int cluster = 1;

  bool spansLanes() const { return count > 1 && stride < warp_size; }
  bool spansWarps() const { return count > 1 && stride * count > warp_size; }
  /// How many states pass between warps, for each state that a thread holds.
  int slots() const { return threads / std::clamp(warp_size / stride, 1, count); }
  bool operator==(const ReductionThreads&) const = default;
};
ReductionThreads reductionThreads(const Schedule& schedule, Dependencies along);

/// What the kernel loads once more, because a row waits nowhere.
int64_t bytesReadAgain(const Schedule& schedule, const RuntimeInfo& runtime);
/// What it leaves for further launches.
int64_t partialBytes(const Schedule& schedule, const RuntimeInfo& runtime);
/// At least the shared memory that it declares.
int64_t sharedBytes(const Schedule& schedule, const RuntimeInfo& runtime);
/// At least the shared memory that its rows wait in.
int64_t waitingSharedBytes(const Schedule& schedule, const RuntimeInfo& runtime);

/// Such as "reduced [4096]: vector 8, threads 128, unroll 4; parallel [512]: ...".
std::string describe(const Schedule& schedule, const RuntimeInfo& runtime);

}  // namespace fusewright
