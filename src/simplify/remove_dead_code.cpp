#include "ir/binding.h"
#include "simplify/graph_copier.h"
#include "simplify/simplify.h"

namespace fusewright {
namespace {

std::vector<bool> findLiveNodes(const Graph& graph) {
  std::vector<bool> live(graph.size());
  for (const Input& input : graph.inputs) live[input.node] = true;
  for (const Output& output : graph.outputs) live[output.node] = true;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (graph[id].kind == NodeKind::Opaque) live[id] = true;
    if (!live[id]) continue;
    for (const NodeId operand : graph[id].operands) live[operand] = true;
  }
  return live;
}

}  // namespace

Graph removeDeadCode(const Graph& graph) {
  const std::vector<bool> live = findLiveNodes(graph);
  GraphCopier copier(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (live[id]) copier.keep(id, copier.translated(id));
  }
  Graph result = std::move(copier).finish();
  const std::vector<std::string> kept = sizeNames(result);
  for (const std::string& name : sizeNames(graph)) {
    if (!llvm::is_contained(kept, name)) result.unused_sizes.push_back(name);
  }
  return result;
}

}  // namespace fusewright
