// Graph rewrites. Each keeps the bits of every output, the inputs and the requirements.
#pragma once

#include "ir/graph.h"

namespace fusewright {

/// Evaluates elementwise ops whose operands are all constants.
Graph foldConstants(const Graph& graph);

/// Merges nodes with the same op, attributes and operands. Constants are compared by their bits.
Graph eliminateCommonSubexpressions(const Graph& graph);

/// Drops the nodes that no output needs, except inputs.
Graph removeDeadCode(const Graph& graph);

/// All of the above.
Graph simplify(const Graph& graph);

}  // namespace fusewright
