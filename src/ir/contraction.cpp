#include "ir/contraction.h"

namespace fusewright {

std::vector<Extent> contractedExtents(const Graph& graph, const Node& node) {
  switch (node.kind) {
    case NodeKind::Matmul:
    case NodeKind::RowGroupedMatmul:
    case NodeKind::DepthGroupedMatmul:
    case NodeKind::BlockScaledMatmul:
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
  if (!node.isMatmul()) return false;
  const DType dtype = graph[node.operands[0]].dtype;
  if (dtype == DType::F16 || dtype == DType::BF16) return true;
  // Tensor cores take 8-bit operands only if they are contiguous along K, where no group may start.
  return (isFloat8(dtype) || isByteProduct(node)) && node.kind != NodeKind::DepthGroupedMatmul;
}

Extent groupedExtent(const Graph& graph, const Node& node) {
  return node.kind == NodeKind::RowGroupedMatmul ? node.shape[0] : graph[node.operands[1]].shape[0];
}

bool isByteProduct(const Node& node) {
  return node.isProduct() && node.dtype == DType::I32;
}

bool isWideningMatmul(const Graph& graph, const Node& node) {
  return node.isMatmul() && node.dtype == DType::F32 && graph[node.operands[0]].dtype != DType::F32;
}

}  // namespace fusewright
