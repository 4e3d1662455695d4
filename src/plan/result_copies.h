// Drops the copies of values that have memory of their own already.
#pragma once

#include "ir/graph.h"

namespace fusewright {

/// Skips a clone that is the only user of a matmul, or of a write that changes no input. An output
/// or an opaque call then takes that value itself.
Graph skipResultCopies(const Graph& graph);

}  // namespace fusewright
