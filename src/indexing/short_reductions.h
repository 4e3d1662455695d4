// Reductions of a few elements, which one thread computes with elementwise operations.
#pragma once

#include "indexing/iteration_space.h"

namespace fusewright {

/// Whether the node is a reduction with the same few elements in every call of the plan.
bool isShortReduction(const BoundGraph& bound, NodeId id);

/// Adds the operations that compute the Reduce node `id` from the operations `elements`, which are
/// in row-major order, and returns the last. They are needed only where `branch` holds.
int spellOutReduction(const Graph& graph, NodeId id, llvm::ArrayRef<int> elements,
                      const Predicate& branch, IterationSpace& space);

}  // namespace fusewright
