// The ways to deal rows to threads.
#pragma once

#include "schedule/tiling.h"

namespace fusewright {

/// Whether neighbouring elements of a row are neighbours in memory.
bool hasInnerRows(const RuntimeInfo& runtime);

/// Whether the innermost axis is a short piece of a long row, as a group's channels are in a
/// channels-last group norm. A block that took one row would use little of each line that it loads.
bool hasShortPieces(const RuntimeInfo& runtime, const DeviceInfo& device);

/// The row's axes, innermost first, in groups that no reduction cuts through.
llvm::SmallVector<AxisList, 2> rowGroups(const RuntimeInfo& runtime);

/// How many threads that stream rows are sure to fit an SM at once: with 64 registers each, or with
/// more if every lane has a large state, several operands or a cover.
int residentThreads(const RuntimeInfo& runtime, const DeviceInfo& device);

/// For rows that nothing waits for: one block loops along each.
Schedule streamRows(const RuntimeInfo& runtime, const DeviceInfo& device);
/// The same for rows that run across memory, with threads side by side along `columns`.
Schedule streamColumns(const RuntimeInfo& runtime, const DeviceInfo& device,
                       const AxisList& columns);

/// For rows that wait for a reduction: in registers, across a cluster, in shared memory, or
/// nowhere.
Schedule holdRows(const RuntimeInfo& runtime, const DeviceInfo& device);

/// Whether a trailing reduction runs across the rows, with a result for each place in a row.
bool reducesColumns(const RuntimeInfo& runtime);
/// For such kernels: blocks stay on the chip and walk the rows, with those results in registers.
Schedule walkRows(const RuntimeInfo& runtime, const DeviceInfo& device);

}  // namespace fusewright
