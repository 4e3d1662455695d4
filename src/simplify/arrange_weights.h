// Joins and pads the weights of a model's linear layers. It runs once for a fusion, whatever the
// device, so that all its plans and bundles share the new weights.
#pragma once

#include "ir/graph.h"

namespace fusewright {

/// Linear layers that share their input, as those for queries, keys and values do, become one wide
/// matmul. That saves launches. A weight that `matmulPadding` would pad gets its zero columns here,
/// where they cost a call nothing. Running it again changes nothing.
Graph arrangeWeights(const Graph& graph);

}  // namespace fusewright
