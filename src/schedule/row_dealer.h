// Finds room for a row that waits: in registers, across a cluster, or in shared memory.
#pragma once

#include "schedule/rows.h"

namespace fusewright {

/// What a thread holds of its row, in bytes. The light share keeps DRAM busy, and leaves an SM half
/// of its threads. The heavy one leaves it a quarter, but each does less of merging for its share.
constexpr int light_share = 80;
constexpr int heavy_share = 128;

/// Every chip with clusters takes this size, and packs it into its groups of SMs well.
constexpr int portable_cluster = 8;

/// Deals the schedule's last group, which is the outermost of the row. The groups before it are
/// dealt. Each attempt leaves its result in the schedule.
class RowDealer {
 public:
  RowDealer(Schedule& schedule, const RuntimeInfo& runtime, const DeviceInfo& device);

  /// The fewest threads and blocks, up to these, with which a thread holds no more than `share`.
  bool tryRegisters(int share, int block_threads, int max_cluster, int64_t least_threads = 1);
  /// Loops along the row in the smallest cluster with which `resident` blocks fit an SM.
  bool tryShared(int block_threads, int resident);
  /// Loops along the row, and lets nothing wait.
  void readAgain();

 private:
  int threadsWithin(int block_threads) const;

  Schedule& schedule_;
  const RuntimeInfo& runtime_;
  const DeviceInfo& device_;
  AxisGroup& row_;
  int64_t vectors_;
  int other_threads_;
  /// What a thread holds for each step of the group's unroll.
  int elements_;
  int bytes_;
};

/// The groups of a row that runs along memory. Those inside the last get a thread for each vector,
/// up to a warp.
Schedule startInnerRow(const RuntimeInfo& runtime, bool may_skew);

/// Adds the group of the rows, which share a block if they have fewer than `threads`.
void addRows(Schedule& schedule, const RuntimeInfo& runtime, int threads);

}  // namespace fusewright
