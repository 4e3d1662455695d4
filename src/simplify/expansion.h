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

/// 0, 1, ... up to `count` - 1, as i32, in the graph of `neighbour`.
Value positionsUpTo(const Value& neighbour, const Extent& count);

/// A scatter's indices, in the narrowest type that has room for `targets`. One that is out of range
/// becomes `targets`, and fails the call with `message`.
Value checkedTargets(const Value& index, const Extent& targets, const std::string& message,
                     SizeGuards& guards);

/// The same value, but it goes to memory before it is read. This gives an algorithm of many steps
/// the kernels that it was designed for, which greedy merging may not find.
Value stored(const Value& x);

/// A gather whose indices are known to be in range.
Value gatherInRange(const Value& x, const Value& index, int axis = -1);

}  // namespace fusewright
