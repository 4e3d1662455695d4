#include "simplify/graph_copier.h"
#include "simplify/simplify.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

/// For each f32 value, a narrow float that holds all its elements exactly, if one is known.
std::vector<std::optional<DType>> findNarrowValues(const Graph& graph) {
  std::vector<std::optional<DType>> narrow(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.dtype != DType::F32 || node.kind != NodeKind::Elementwise) continue;
    const NodeId first = node.operands[0];
    if (node.op == Op::Cast && isNarrowFloat(graph[first].dtype)) narrow[id] = graph[first].dtype;
    if (node.op == Op::Abs || node.op == Op::Neg) narrow[id] = narrow[first];
    if ((node.op != Op::Maximum && node.op != Op::Minimum) || !narrow[first]) continue;
    const Node& second = graph[node.operands[1]];
    const bool fits = second.kind == NodeKind::Constant &&
                      sameBits(castScalar(second.value, *narrow[first]), second.value);
    if (fits || narrow[node.operands[1]] == narrow[first]) narrow[id] = narrow[first];
  }
  return narrow;
}

}  // namespace

Graph removeRoundTrips(const Graph& graph) {
  const std::vector<std::optional<DType>> narrow = findNarrowValues(graph);
  GraphCopier copier(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.is(Op::Cast) && node.dtype == DType::F32 && graph[node.operands[0]].is(Op::Cast)) {
      const Node& rounded = graph[node.operands[0]];
      if (narrow[rounded.operands[0]] == rounded.dtype) {
        copier.redirect(id, copier.newId(rounded.operands[0]));
        continue;
      }
    }
    copier.keep(id, copier.translated(id));
  }
  return std::move(copier).finish();
}

}  // namespace fusewright
