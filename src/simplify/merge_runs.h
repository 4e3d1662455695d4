// Merges the sorted pieces of a row that is too long for one block of a GPU.
#pragma once

#include "ops/graph_builder.h"
#include "simplify/rewrite_context.h"

namespace fusewright {

/// Integer keys along the last axis.
struct KeyedRows {
  Value keys;
  /// If it is set, it has an element for each key, which moves with that key.
  OptionalValue payload;
};

/// The rows consist of ascending runs of `run` keys, which is a power of two. Returns the first
/// `count` keys of each row in ascending order. Equal keys keep their order.
KeyedRows mergeRuns(KeyedRows rows, int64_t run, const Extent& count, RewriteContext& context);

}  // namespace fusewright
