// Checks of indices and conditions that run apart from the ops that they belong to.
//
// A kernel checks an index as it uses it, which costs next to nothing. That is not enough in two
// cases. If only a part of a gather's result is used, the other indices would go unchecked. And a
// CPU's call must fail before it changes any input.
#pragma once

#include "indexing/bound_graph.h"
#include "segment/seed_order.h"

namespace fusewright {

/// Appends a check for each node that can fault. Nothing uses the checks, so each runs only in the
/// plans that choose it. Nodes with the same index and limit share one.
std::vector<SeparateCheck> appendSeparateChecks(Graph& graph);

/// Returns the checks that a plan must run: those of `checks` whose nodes are not empty. Unless
/// `all` is set, it leaves out the checks that kernels make anyway while computing the nodes
/// `stored`.
std::vector<SeparateCheck> chooseSeparateChecks(const BoundGraph& bound,
                                                llvm::ArrayRef<SeparateCheck> checks,
                                                llvm::ArrayRef<NodeId> stored, bool all);

}  // namespace fusewright
