// Heuristics for kernels that instructions bound, and not memory. Much of their work is
// the same along some axis, so a thread takes several points along it, and does that work once.
#pragma once

#include "schedule/tiling.h"

namespace fusewright {

bool isBoundByInstructions(const RuntimeInfo& runtime, const DeviceInfo& device);

/// Of the axes `candidates`, the one along which most of the work that varies with `varying` stays
/// the same. Nothing if that is no substantial part of it.
std::optional<int> findSharingAxis(const RuntimeInfo& runtime, Dependencies varying,
                                   Dependencies candidates);

/// For a GPU's kernel with no reduction, such as a resize or a table of distances. Each thread
/// computes what belongs to its column once, and then loops along the sharing axis. Nothing if
/// memory bounds the kernel anyway.
std::optional<Schedule> hoistColumns(const RuntimeInfo& runtime, const DeviceInfo& device);

/// Whether the kernel reduces over all pairs of the elements of some much smaller operands.
bool reducesAllPairs(const RuntimeInfo& runtime);

/// Each of a GPU's threads keeps the operands of several rows in registers, and loops along those
/// rows.
Schedule tileAllPairs(const RuntimeInfo& runtime, const DeviceInfo& device);

}  // namespace fusewright
