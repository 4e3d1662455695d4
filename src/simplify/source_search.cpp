#include "simplify/source_search.h"

#include "llvm/ADT/SetVector.h"

namespace fusewright {

std::optional<NodeId> nearestSource(const Graph& graph, NodeId start,
                                    llvm::function_ref<bool(NodeId)> is_wanted) {
  constexpr size_t max_sources = 96;
  llvm::SmallSetVector<NodeId, 16> sources;
  sources.insert(start);
  for (size_t next = 0; next < std::min(sources.size(), max_sources); ++next) {
    if (is_wanted(sources[next])) return sources[next];
    const Node& node = graph[sources[next]];
    if (!node.isProduct() && !node.isContraction() && node.kind != NodeKind::Reduce)
      sources.set_union(node.operands);
  }
  return std::nullopt;
}

}  // namespace fusewright
