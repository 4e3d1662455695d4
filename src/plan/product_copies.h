// The copies around products. A library reads and writes whole tensors in memory, so each operand
// may need a copy.
#pragma once

#include "ir/graph.h"

namespace fusewright {

/// Gives each operand of a product a copy, which can have any layout that the library needs. A plan
/// drops the copy where the library can read the operand as it lies.
Graph copyProductOperands(const Graph& graph);

}  // namespace fusewright
