// What the passes share that spell sorts, searches and scatters in the ops that kernels have.
#pragma once

#include "llvm/ADT/STLFunctionalExtras.h"
#include "ops/graph_builder.h"
#include "simplify/size_guards.h"

namespace fusewright {

/// Copies the graph, with what `expand` makes in place of each node that is `wanted`. It is given
/// the node's id in the old graph, and its operands in the new one.
Graph expandNodes(const Graph& graph, llvm::function_ref<bool(const Node&)> wanted,
                  llvm::function_ref<Value(NodeId, llvm::ArrayRef<Value>)> expand);

/// The fewest bits that can count from 0 to `count` - 1. The answer is guarded.
int bitsToCount(const Extent& count, SizeGuards& guards);

/// A gather along the last axis, whose indices are known to be in range.
Value gatherInRange(const Value& x, const Value& index);

}  // namespace fusewright
