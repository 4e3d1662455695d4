// The nodes that can fail a call because of the values that they meet, and their errors.
#pragma once

#include <string>

#include "ir/graph.h"

namespace fusewright {

/// Whether it is a Gather, a Scatter or a Check. Operand 1 of each decides whether it fails.
bool canFault(const Node& node);

/// For a Gather or a Scatter: the extent that its indices must stay below.
Extent indexLimit(const Graph& graph, const Node& node);

/// What has gone wrong if the node fails, without the node's location.
std::string faultMessage(const Graph& graph, NodeId id);

[[noreturn]] void throwFault(const Graph& graph, NodeId id);

}  // namespace fusewright
