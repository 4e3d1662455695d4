// Finds the indices that need no sort, since the ops that compute them leave them in order.
#pragma once

#include "ops/graph_builder.h"

namespace fusewright {

/// Whether these integers are known never to fall along the last axis.
bool ascends(const Value& x);

}  // namespace fusewright
