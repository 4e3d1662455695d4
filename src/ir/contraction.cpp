#include "ir/contraction.h"

namespace fusewright {

std::vector<Extent> contractedExtents(const Graph& graph, const Node& node) {
  switch (node.kind) {
    case NodeKind::Matmul:
    case NodeKind::Contract:
    case NodeKind::SoftmaxContract: return {graph[node.operands[0]].shape.back()};
    case NodeKind::Convolution: {
      const std::vector<Extent>& filters = graph[node.operands[1]].shape;
      return {filters.begin() + 1, filters.end()};
    }
    default: return {};
  }
}

bool hasMainLoop(const Node& node) {
  return node.kind == NodeKind::Matmul && (node.dtype == DType::F16 || node.dtype == DType::BF16);
}

}  // namespace fusewright
