// Which axes the nodes that multiply and sum, such as a matmul, sum over.
#pragma once

#include "ir/graph.h"

namespace fusewright {

/// The extents of the axes that the node contracts: a matmul's K, a convolution's channels and
/// filter sizes, or the number of keys that attention weighs. Empty for any other node, a Reduce
/// included.
std::vector<Extent> contractedExtents(const Graph& graph, const Node& node);

/// Whether the node is a product that a GPU's generated kernels can compute on tensor cores.
bool hasMainLoop(const Node& node);

}  // namespace fusewright
