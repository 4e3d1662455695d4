// The edges of a graph, the other way round.
#pragma once

#include "ir/graph.h"

namespace fusewright {

struct Uses {
  explicit Uses(const Graph& graph) : users(graph.size()), is_output(graph.size()) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      for (const NodeId operand : graph[id].operands) {
        if (users[operand].empty() || users[operand].back() != id) users[operand].push_back(id);
      }
    }
    for (const Output& output : graph.outputs) is_output[output.node] = true;
  }

  /// The distinct users of each node, in ascending order.
  std::vector<llvm::SmallVector<NodeId, 2>> users;
  std::vector<bool> is_output;
};

}  // namespace fusewright
