// The C++ builder accepts size names that text cannot spell, such as `in`.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace fusewright::text {

/// A copy of the graph with valid names in their place. Nothing if all are valid.
std::optional<Graph> renameInvalidSizes(const Graph& graph);

}  // namespace fusewright::text
