// The copies around products. A library reads and writes whole tensors in memory, so each operand
// may need a copy, and the result needs none.
#pragma once

#include "ir/graph.h"

namespace fusewright {

/// Skips a clone that is the only user of a matmul, whose result is row-major memory of its own
/// already. An opaque call can then take the matmul itself.
Graph skipResultCopies(const Graph& graph);

/// Gives each operand of a product a copy, which can have any layout that the library needs. A plan
/// drops the copy where the library can read the operand as it lies.
Graph copyProductOperands(const Graph& graph);

}  // namespace fusewright
