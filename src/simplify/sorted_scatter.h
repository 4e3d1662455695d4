// An accumulating scatter as a stable sort of its indices, and a reduction of each run of equal
// ones.
#pragma once

#include "ops/graph_builder.h"
#include "simplify/rewrite_context.h"

namespace fusewright {

/// `source` is [B, E, D], and `index` [B, E] says which of `targets` rows each of its rows goes to.
/// Returns the combination of the rows that each target gets, as [B, targets, D]. An index out of
/// range fails the call with `message`.
Value totalsBySorting(const Value& source, const Value& index, const Extent& targets,
                      Combiner combiner, const std::string& message, RewriteContext& context);

}  // namespace fusewright
