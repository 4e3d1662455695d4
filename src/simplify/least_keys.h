// Sorts integers in rows of any length, with the Sort nodes that a kernel can compute.
#pragma once

#include "ops/graph_builder.h"
#include "simplify/rewrite_context.h"

namespace fusewright {

/// The most keys that a block of a GPU sorts in its registers.
int64_t maxBlockRow(RewriteTarget target);

/// The `count` least of the i32 or i64 `keys` along the last axis, in ascending order.
Value leastKeys(const Value& keys, const Extent& count, RewriteContext& context);

/// Cuts the last axis into pieces of `length`, along a new axis. The greatest key fills up the
/// last.
Value keysInPieces(const Value& keys, int64_t length);

}  // namespace fusewright
