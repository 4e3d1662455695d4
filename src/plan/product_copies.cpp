#include "plan/product_copies.h"

#include <map>

#include "ir/writes.h"
#include "simplify/graph_copier.h"

namespace fusewright {

Graph copyProductOperands(const Graph& graph) {
  GraphCopier copier(graph);
  std::map<std::tuple<NodeId, NodeKind, size_t>, NodeId> copies;
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = copier.translated(id);
    // A copy that is dropped must not stand for a value that a write has changed since.
    if (node.isWrite()) copies.clear();
    for (size_t number = 0; node.isProduct() && number < node.operands.size(); ++number) {
      NodeId& operand = node.operands[number];
      const auto [copy, is_new] = copies.try_emplace({operand, node.kind, number});
      if (is_new) copy->second = copier.keep(id, cloneOf(copier.kept(operand), operand));
      operand = copy->second;
    }
    copier.keep(id, std::move(node));
  }
  return std::move(copier).finish();
}

}  // namespace fusewright
