#include "simplify/cancel_permutes.h"

#include "ir/uses.h"
#include "simplify/simplify.h"
#include "simplify/softmax_forms.h"

namespace fusewright {

Graph cancelPermutes(const Graph& graph) {
  const Uses uses(graph);
  Graph result = graph;
  bool has_changed = false;
  for (Node& node : result.nodes) {
    if (node.kind != NodeKind::Permute) continue;
    const NodeId inner = node.operands[0];
    // With another user, the inner one may be the target of a write, which `node` must start from.
    if (result[inner].kind != NodeKind::Permute || uses.users[inner].size() > 1) continue;
    Node merged = node;
    merged.operands = result[inner].operands;
    for (int& axis : merged.axes) axis = result[inner].axes[axis];
    if (!keepsOrder(result, merged)) continue;
    node = std::move(merged);
    has_changed = true;
  }
  return has_changed ? removeDeadCode(result) : result;
}

}  // namespace fusewright
