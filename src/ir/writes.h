// What a Scatter or an Overwrite writes into, and through which views.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace fusewright {

/// Whether the node is a view that shows no element twice, so that one can write through it.
bool isWritableView(const Node& node);

/// The view of its first operand that a write goes through, or else that operand itself.
NodeId writtenView(const Node& write);

/// The writable views that lead from `base` to `view`, in that order and ending with `view`.
/// Nothing if `view` is not made from `base` in that way.
std::optional<llvm::SmallVector<NodeId, 4>> viewsBetween(const Graph& graph, NodeId base,
                                                         NodeId view);

/// The views between a write's first operand and its `writtenView`.
llvm::SmallVector<NodeId, 4> viewsOfWrite(const Graph& graph, const Node& write);

/// The value that a chain of writes starts from. It follows first operands back from `id` until a
/// node is no write.
NodeId beforeWrites(const Graph& graph, NodeId id);

/// Whether the node is made from an input that the call updates, by views and writes alone.
bool continuesUpdate(const Graph& graph, NodeId id);

/// A Clone node that copies the node `id`. It takes its dtype, shape and location from `like`.
Node cloneOf(const Node& like, NodeId id);

}  // namespace fusewright
