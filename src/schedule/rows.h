// The GPU's heuristics for kernels with reductions or scans. A row is the set of elements that one
// result is reduced from. docs/architecture.md shows the three kinds of kernel: those that stream
// their rows, those that hold them, and persistent ones.
#pragma once

#include "schedule/tiling.h"

namespace fusewright {

/// Whether neighbouring elements of a row are neighbours in memory, as in an inner reduction.
bool hasInnerRows(const RuntimeInfo& runtime);

/// Whether long rows are interleaved in memory in short runs, as the groups of a channels-last
/// group norm are. A block that took one row would use little of each cache line that it loads.
bool hasInterleavedRows(const RuntimeInfo& runtime, const DeviceInfo& device);

/// For a kernel that reads each row once: a block loops along its rows, and keeps only the states
/// of the reductions.
Schedule streamRows(const RuntimeInfo& runtime, const DeviceInfo& device);

/// Streams the rows of an outer reduction. Neighbouring threads take neighbouring elements along
/// the axes `columns`, and the warps of a block share the length of the rows.
Schedule streamColumns(const RuntimeInfo& runtime, const DeviceInfo& device,
                       const AxisList& columns);

/// For a normalization, which needs its row twice: to reduce it, and to scale it. Between the two,
/// the row is kept in registers or shared memory, of one block or of a cluster. A row that fits in
/// none of those is read again.
Schedule holdRows(const RuntimeInfo& runtime, const DeviceInfo& device);

/// Whether the kernel reduces both along its rows and across them, as a norm's backward pass does
/// for the gradients of the input and of the weight.
bool reducesColumns(const RuntimeInfo& runtime);

/// A persistent kernel for that case. One wave of blocks loops over all the rows, and each thread
/// keeps the sums of its columns in registers.
Schedule persistentRows(const RuntimeInfo& runtime, const DeviceInfo& device);

}  // namespace fusewright
