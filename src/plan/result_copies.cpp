#include "plan/result_copies.h"

#include "ir/uses.h"
#include "ir/writes.h"
#include "simplify/graph_copier.h"

namespace fusewright {

Graph skipResultCopies(const Graph& graph) {
  const Uses uses(graph);
  const auto is_private = [&](NodeId id) {
    const bool has_memory =
        graph[id].isMatmul() || (graph[id].isWrite() && !continuesUpdate(graph, id));
    return has_memory && uses.users[id].size() == 1 && !uses.is_output[id];
  };
  GraphCopier copier(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.isClone() && is_private(node.operands[0]))
      copier.redirect(id, copier.newId(node.operands[0]));
    else
      copier.keep(id, copier.translated(id));
  }
  return std::move(copier).finish();
}

}  // namespace fusewright
