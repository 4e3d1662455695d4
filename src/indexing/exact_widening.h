// Finds the roundings that change nothing, once views and pads have become indices and selects.
// simplify/remove_round_trips.cpp finds only those that lie next to their widening in the graph.
#pragma once

#include "indexing/iteration_space.h"

namespace fusewright {

/// If the narrow float operation `id` only chooses among f32 values that its dtype holds exactly,
/// returns an operation that makes the same choice in f32. `add` appends an operation to the space.
std::optional<int> widenWithoutRounding(const IterationSpace& space, int id,
                                        llvm::function_ref<int(Operation)> add);

}  // namespace fusewright
