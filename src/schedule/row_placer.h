// Finds room on the chip for a row that is needed again after a reduction.
#pragma once

#include "schedule/rows.h"

namespace fusewright {

/// A thread that loads this much at once keeps DRAM busy, even if its SM runs few others.
constexpr int saturating_thread_bytes = 80;
/// A thread that holds more is slower even if it has the registers, since its block then spends too
/// long between its last load and its first store.
constexpr int max_thread_bytes = max_vectors_in_flight * max_access_bytes;

/// Limits on the threads that share one row.
struct RowLimits {
  /// The most vectors that a thread may hold.
  int unroll = 1;
  /// The most threads in a block, and blocks in a cluster.
  int block_threads = small_block;
  int cluster = 1;
  /// The row gets at least this many threads, if it has as many vectors.
  int64_t least_threads = 1;
};

/// Gives the row's group the fewest threads, and then the fewest blocks, that hold it within the
/// limits. Returns false if the limits are too tight, and leaves the group at those limits. The
/// row's group is the last of the schedule, and the groups before it must be complete.
bool spreadRow(Schedule& schedule, const RowLimits& limits, const RuntimeInfo& runtime,
               const DeviceInfo& device);

/// Tries the places where a row can be kept. Each attempt leaves its result in the schedule, whose
/// last group must be the outermost of the row.
class RowPlacer {
 public:
  RowPlacer(Schedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device);

  /// The unroll with which a thread holds at most this many bytes of the row, but at least 1.
  int unrollForBytes(int bytes) const;

  /// Keeps the row in registers, if an SM then has enough of those for `resident_blocks`.
  bool tryRegisters(const RowLimits& limits, int resident_blocks = 1);
  /// Keeps the row in shared memory, which a loop along the row fills. It takes the smallest
  /// cluster with which an SM has room for `resident_blocks`.
  bool tryShared(int block_threads, int resident_blocks);
  /// Keeps nothing: each sweep is a loop that loads the row again.
  void readAgain();

  /// How many blocks an SM has registers for, if they keep their rows packed or widened.
  int residentBlocks(bool packs) const;
  /// Whether a row that stays in registers should stay in its narrow types.
  bool shouldPack() const;

 private:
  Schedule& schedule_;
  const RuntimeInfo& runtime_;
  const DeviceInfo& device_;
  AxisGroup& row_;
  /// The bytes that a thread holds of the row for each step of the group's unroll.
  int step_bytes_;
};

/// The row's axes, innermost first, in groups that each reduction covers wholly or not at all.
llvm::SmallVector<AxisList, 2> rowGroups(const RuntimeInfo& runtime);

/// Starts a schedule with the groups of a row that is innermost in memory. All but the last group
/// are complete: they have a thread for each vector, up to one warp in all.
Schedule startInnerRow(const RuntimeInfo& runtime, bool may_skew);

/// Adds the group of the axes that are not reduced. Several rows share a block if one has fewer
/// than `block_threads`.
void addRows(Schedule& schedule, const RuntimeInfo& runtime, int block_threads);

}  // namespace fusewright
