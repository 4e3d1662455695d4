// Decides which nodes of a printed graph get a statement, and what everything is called.
#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace fusewright::text {

struct PrintPlan {
  /// The name of each node, indexed by NodeId. It is empty for a node that is written inside the
  /// expression of its only user.
  std::vector<std::string> names;
  /// The name of each output, in the order of Graph::outputs.
  std::vector<std::string> output_names;

  bool isInlined(NodeId id) const { return names[id].empty(); }
};

/// Parsing the result builds the nodes in their order, apart from inputs and inlined literals.
/// So a printed fusion compiles as the original does, and prints the same again.
PrintPlan planPrinting(const Graph& graph);

/// Whether the node is a Constant or a Size, which text writes as a number.
bool isLiteral(const Node& node);

}  // namespace fusewright::text
