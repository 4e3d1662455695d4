// Finds the indices that only say which run each position is in, as those of an embedding bag do. A
// scatter by them needs neither a sort nor a search.
#pragma once

#include "ops/graph_builder.h"

namespace fusewright {

/// If each row of `index` is `searchsorted(ends, iota, right=true)`, for `ends` of rank 1 that are
/// known to ascend, returns those.
OptionalValue findEndsOfRuns(const Value& index);

}  // namespace fusewright
