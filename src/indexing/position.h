// Which element of an operand an element of a view is, and the reverse.
#pragma once

#include "indexing/bound_graph.h"
#include "indexing/index_expr.h"

namespace fusewright {

/// An index for each axis of a value.
using Position = llvm::SmallVector<IndexExpr, 4>;

Dependencies dependenciesOf(const Position& position);

IndexExpr offsetOf(const Position& position, llvm::ArrayRef<Quantity> strides);

/// To and from the place in row-major order.
IndexExpr flatten(llvm::ArrayRef<IndexExpr> position, llvm::ArrayRef<Quantity> shape);
Position unflatten(const IndexExpr& flat, llvm::ArrayRef<Quantity> shape);

/// The position in its operand that `view` shows at `position`.
Position throughView(const BoundGraph& bound, NodeId view, Position position);

/// The position at which `view` shows its operand's `position`, for views that show each once.
Position intoView(const BoundGraph& bound, NodeId view, Position position);

}  // namespace fusewright
