// A mapping from an iteration space to the machine.
#pragma once

#include <string>

#include "schedule/device_info.h"
#include "schedule/runtime_info.h"

namespace fusewright {

/// A set of axes that are flattened into one index. That index is split like a mixed-radix number,
/// whose digits are, from the most significant:
///
///     serial, grid, cluster, unroll, thread, vector
///
/// The serial digit is the step of a loop, and the grid and cluster digits choose a block. A block
/// works on one *tile* of unroll * threads * vector points at a time, and a cluster on a *span* of
/// neighbouring tiles. The grid has a cluster for each span, unless the group is looped.
struct AxisGroup {
  /// The group's axes, innermost first.
  AxisList axes;
  /// The sizes of the digits. All but the unroll are powers of two. Only the first group may have a
  /// vector, and only one group may have a cluster.
  int vector = 1;
  int threads = 1;
  int unroll = 1;
  int cluster = 1;
  /// In a looped group, the spans are divided among `splits` clusters, and each loops over its
  /// share. At most one group is looped.
  bool looped = false;
  int64_t splits = 1;
  /// The lowest part of the unroll digit may move below the thread digit. A thread then takes runs
  /// of this many neighbouring points, as it would with a vector. It divides `unroll`.
  int run = 1;
  /// If set, the loop has so many steps whatever the sizes, and the grid has as many clusters as
  /// that takes. `splits` is then unused.
  int fixed_steps = 0;

  int tile() const { return unroll * threads * vector; }
  int64_t span() const { return int64_t{tile()} * cluster; }
  Dependencies axisSet() const;
  /// Whether the group has axes, and all of them are in `set`.
  bool isInside(Dependencies set) const { return !axes.empty() && (axisSet() & ~set) == 0; }
  bool operator==(const AxisGroup&) const = default;
};

/// Each axis is in one group, and a reduction runs over the groups that lie inside its axes. If
/// several clusters share such a group, or a group has only some of the reduction's axes, it is a
/// split reduction: blocks store partial states, and another launch merges them.
struct Schedule {
  /// Neighbouring threads, and neighbouring blocks, differ in the first group.
  llvm::SmallVector<AxisGroup, 3> groups;
  /// The loads and stores that are transposed through shared memory. They touch global memory with
  /// `staged_group` innermost, whatever the order of the groups.
  llvm::SmallVector<int, 4> staged;
  int staged_group = 0;
  /// Each block that shares the looped group takes one contiguous range of its spans, as a scan
  /// needs. Otherwise the loop is a grid-stride loop, in which the whole grid moves through memory
  /// in order.
  bool in_stretches = false;
  /// The order of a reduction depends only on how many threads share the row in all, and on the
  /// length of their vectors or runs. It does not depend on how they are divided among warps,
  /// blocks and launches, or on the unroll. For that, the looped group's unroll digit comes right
  /// after its serial digit, the loop runs forwards, and threads merge their states in pairs. See
  /// fixed_order.h.
  bool in_fixed_order = false;
  /// The access that a *skew* aligns, or -1. With a skew, each row of the first group starts early
  /// by less than a vector, so that this access has aligned vectors in every row.
  int skewed_for = -1;
  /// Between two sweeps, a row is kept in its narrowest types, and cheap values are computed again
  /// from those. It is in registers or, if a loop runs along the row, in shared memory. Without
  /// this, values stay in registers as they are, and a loop along the row loads it again.
  bool packs = false;
  /// Each step of the loop prefetches into L2 what the next step will load.
  bool prefetches = false;
  /// Small operands that are needed only after a reduction, such as a weight, are loaded before it.
  bool loads_early = false;
  /// Blocks and the loop start at the end, where the kernel before has left data in L2.
  bool backwards = false;
  /// The launch bound: ptxas must leave registers for this many blocks on an SM. 0 sets no bound.
  int resident = 0;
  int index_bits = 32;

  /// The threads of a block.
  int threads() const;
  /// A CPU's block is one thread. There the unroll digits stay loops, a row is kept in the caches,
  /// and a staged access is transposed in registers.
  bool isForCpu() const { return threads() == 1; }
  /// The blocks of a cluster.
  int cluster() const;
  /// The looped group, or null.
  const AxisGroup* looped() const;
  AxisGroup* looped();

  /// How many spans cover a group.
  int64_t spans(const AxisGroup& group, const RuntimeInfo& runtime) const;
  /// How many clusters the grid has along a group.
  int64_t clusters(const AxisGroup& group, const RuntimeInfo& runtime) const;
  int64_t blocks(const RuntimeInfo& runtime) const;
  /// How many steps the serial loop has, or 1 if there is none.
  int64_t steps(const RuntimeInfo& runtime) const;

  /// Whether one launch completes a reduction or a scan over these axes.
  bool finishes(Dependencies along, const RuntimeInfo& runtime) const;
  /// Whether one launch completes all of the kernel's reductions and scans.
  bool finishes(const RuntimeInfo& runtime) const;
  bool operator==(const Schedule&) const = default;
};

/// How threads share a reduction. A row lies in `cluster` blocks. Of the `threads` in each block,
/// `count` have the same row, and those are `stride` apart.
struct ReductionThreads {
  int threads = 1;
  int stride = 1;
  int count = 1;
  int cluster = 1;
  /// The states are merged in a balanced binary tree of neighbours.
  bool in_pairs = false;

  bool spansLanes() const { return count > 1 && stride < warp_size; }
  bool spansWarps() const { return count > 1 && stride * count > warp_size; }
  /// How many states pass between warps, for each state that a thread holds.
  int slots() const { return threads / std::clamp(warp_size / stride, 1, count); }
  bool operator==(const ReductionThreads&) const = default;
};
ReductionThreads reductionThreads(const Schedule& schedule, Dependencies along);

/// The bytes that the kernel loads again because its rows are not kept on the chip.
int64_t bytesReadAgain(const Schedule& schedule, const RuntimeInfo& runtime);
/// The bytes of partial states that the kernel stores for later launches to merge.
int64_t partialBytes(const Schedule& schedule, const RuntimeInfo& runtime);
/// An upper bound on the kernel's static shared memory.
int64_t sharedBytes(const Schedule& schedule, const RuntimeInfo& runtime);
/// An upper bound on the dynamic shared memory in which the kernel keeps its rows.
int64_t waitingSharedBytes(const Schedule& schedule, const RuntimeInfo& runtime);

/// The schedule as `explain` prints it, such as "reduced [4096]: vector 8, threads 128, unroll 4;
/// parallel [512]: ...".
std::string describe(const Schedule& schedule, const RuntimeInfo& runtime);

}  // namespace fusewright
