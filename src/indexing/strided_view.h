// Finds the strides that show a chain of views in the memory of the value that it starts from.
#pragma once

#include "indexing/bound_graph.h"

namespace fusewright {

/// Of a node that is no view, this is its own. Nothing if it would not hold in all calls.
std::optional<Storage> storageThroughViews(const BoundGraph& bound, NodeId id);

/// Dense, with the first of `inner_first` innermost.
Quantities denseStrides(llvm::ArrayRef<Quantity> shape, llvm::ArrayRef<size_t> inner_first);

/// Whether the two reach the same elements. An axis of one element may have any stride.
bool sameStrides(llvm::ArrayRef<Quantity> shape, llvm::ArrayRef<Quantity> a,
                 llvm::ArrayRef<Quantity> b);

}  // namespace fusewright
