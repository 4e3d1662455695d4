// Spells a node as the expression that builds it.
#pragma once

#include <string>

#include "ir/graph.h"
#include "text/print_plan.h"

namespace fusewright::text {

/// The right side of the statement for a node that is not an input.
std::string definitionText(const Graph& graph, const PrintPlan& plan, NodeId id);

}  // namespace fusewright::text
