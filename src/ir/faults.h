// The nodes that can fail a call because of the values that they meet, and their errors.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "ir/graph.h"

namespace fusewright {

/// Whether the node is a Scatter, a Check, or a Gather whose indices may be out of range. Operand 1
/// of each decides whether it fails. A grouped matmul can fail too, until a rewrite has put a
/// Check before it.
bool canFault(const Node& node);

/// The value that the indices of a Gather or a Scatter point into.
NodeId indexedValue(const Node& node);
/// The extent that the indices of a Gather or a Scatter must stay below.
Extent indexLimit(const Graph& graph, const Node& node);

/// The names that `.fuse` files and bundles have for the values of Fault, in their order.
constexpr std::array<std::string_view, 3> fault_names{"value", "index", "zero_division"};

/// What has gone wrong if the node fails, without the node's location.
std::string faultMessage(const Graph& graph, NodeId id);

[[noreturn]] void throwFault(const Graph& graph, NodeId id);

}  // namespace fusewright
