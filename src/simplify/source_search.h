// A short search back through the nodes that a value is made from.
#pragma once

#include "ir/graph.h"
#include "llvm/ADT/STLFunctionalExtras.h"

namespace fusewright {

/// The nearest of `start` and its sources that `is_wanted`. The search does not go behind a product
/// or a reduction, and gives up after a few dozen nodes.
std::optional<NodeId> nearestSource(const Graph& graph, NodeId start,
                                    llvm::function_ref<bool(NodeId)> is_wanted);

}  // namespace fusewright
