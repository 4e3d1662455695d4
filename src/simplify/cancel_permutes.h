// Merges pairs of permutes that undo each other, such as those that PyTorch's einsum makes.
#pragma once

#include "ir/graph.h"

namespace fusewright {

/// Each such pair becomes one permute, which moves only axes of one element.
Graph cancelPermutes(const Graph& graph);

}  // namespace fusewright
