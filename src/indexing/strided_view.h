// Expresses a chain of views as an offset and strides into the memory of the value that it starts
// from.
#pragma once

#include "indexing/bound_graph.h"

namespace fusewright {

/// A node that is no view gives its own storage. The result is empty if no strides express the
/// views in all of the plan's calls.
std::optional<Storage> storageThroughViews(const BoundGraph& bound, NodeId id);

/// The strides of a tensor without gaps, whose axes lie in memory in the order `inner_first`.
Quantities denseStrides(llvm::ArrayRef<Quantity> shape, llvm::ArrayRef<size_t> inner_first);

/// Whether two lists of strides address the same elements. An axis of one element may have any
/// stride.
bool sameStrides(llvm::ArrayRef<Quantity> shape, llvm::ArrayRef<Quantity> a,
                 llvm::ArrayRef<Quantity> b);

}  // namespace fusewright
