// A mapping from an iteration space to the machine.
#pragma once

#include <optional>
#include <string>

#include "schedule/device_info.h"
#include "schedule/runtime_info.h"

namespace fusewright {

/// Axes that are flattened into one index, whose digits are, from the most significant:
///
///     grid, serial, unroll, thread, vector
///
/// A block holds a tile of unroll * threads * vector points at a time. The grid covers the tiles of
/// a parallel group. Those of the reduced group are shared among `splits` blocks, each of which
/// loops over its own; with more than one, further launches combine their results.
struct AxisGroup {
  /// Innermost first.
  AxisList axes;
  bool reduced = false;
  /// Powers of two. Only the first group may have a vector.
  int vector = 1;
  int threads = 1;
  int unroll = 1;
  int64_t splits = 1;

  int tile() const { return unroll * threads * vector; }
  Dependencies axisSet() const;
};

/// Data waits across a reduction in registers if the reduced group fits one tile, and is otherwise
/// read again.
struct Schedule {
  /// Neighbouring threads, and neighbouring blocks, differ in the first group.
  llvm::SmallVector<AxisGroup, 3> groups;
  /// The loads and stores that pass through shared memory. They touch global memory with
  /// `staged_group` innermost, whatever the order of the groups.
  llvm::SmallVector<int, 4> staged;
  int staged_group = 0;
  int index_bits = 32;

  int threads() const;
  int64_t blocks(const RuntimeInfo& runtime) const;
  int64_t splits() const;
  /// The reduced group, which there must be.
  const AxisGroup& row() const;
  AxisGroup& row();
};

/// How the threads of a block share a reduction: `count` of them, `stride` apart, hold one row.
struct ReductionThreads {
  int threads = 1;
  int stride = 1;
  int count = 1;

  bool spansLanes() const { return count > 1 && stride < warp_size; }
  bool spansWarps() const { return count > 1 && stride * count > warp_size; }
  /// How many states pass through shared memory, for each state that a thread holds.
  int slots() const { return threads / std::max(1, warp_size / stride); }
};
ReductionThreads reductionThreads(const Schedule& schedule);

/// Whether the access can be copied to or from a tile, with the axes `along` innermost.
bool canStage(const AccessInfo& access, const RuntimeInfo& runtime, Dependencies along);

/// What the kernel loads once more, because a row does not fit the registers.
int64_t bytesReadAgain(const Schedule& schedule, const RuntimeInfo& runtime);

/// At least what the kernel declares.
int64_t sharedBytes(const Schedule& schedule, const RuntimeInfo& runtime);

/// Every schedule that passes this check lowers to a correct kernel.
std::optional<std::string> whyInvalid(const Schedule& schedule, const RuntimeInfo& runtime,
                                      const DeviceInfo& device);

/// Such as "reduced [4096]: vector 8, 128 threads, unroll 4; parallel [n]: ...".
std::string describe(const Schedule& schedule, const RuntimeInfo& runtime);

}  // namespace fusewright
