#include "ir/contraction.h"

namespace fusewright {

std::vector<Extent> contractedExtents(const Graph& graph, const Node& node) {
  switch (node.kind) {
    case NodeKind::Matmul:
    case NodeKind::Contract:
    case NodeKind::StreamContract:
    case NodeKind::SoftmaxContract: return {graph[node.operands[0]].shape.back()};
    case NodeKind::Convolution: {
      const std::vector<Extent>& filters = graph[node.operands[1]].shape;
      return {filters.begin() + 1, filters.end()};
    }
    default: return {};
  }
}

bool hasMainLoop(const Graph& graph, const Node& node) {
  if (node.kind != NodeKind::Matmul) return false;
  const DType dtype = graph[node.operands[0]].dtype;
  return dtype == DType::F16 || dtype == DType::BF16 || isFloat8(dtype);
}

bool isByteProduct(const Node& node) {
  return node.isProduct() && node.dtype == DType::I32;
}

bool isWideningMatmul(const Graph& graph, const Node& node) {
  return hasMainLoop(graph, node) && node.dtype == DType::F32;
}

}  // namespace fusewright
