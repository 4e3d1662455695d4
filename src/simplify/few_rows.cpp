#include "simplify/few_rows.h"

#include "llvm/ADT/SetVector.h"
#include "ops/products.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

// With more rows, a library repays the conversion of quantized weights into memory.
constexpr int64_t max_quantized_rows = 4;
// A dequantization has far fewer nodes than this.
constexpr size_t max_conversion_nodes = 64;

const Extent& rowCountOf(const Node& matmul) {
  return matmul.shape.rbegin()[1];
}

bool isComputedElementwise(const Node& node) {
  return llvm::is_contained({NodeKind::Elementwise, NodeKind::Gather, NodeKind::Cat}, node.kind);
}

/// Whether the value is converted, element by element, from integers or floats of at most 8 bits.
bool isDequantized(const Graph& graph, NodeId value) {
  llvm::SmallSetVector<NodeId, 16> sources;
  sources.insert(value);
  for (size_t next = 0; next < std::min(sources.size(), max_conversion_nodes); ++next) {
    const Node& node = graph[sources[next]];
    if (node.dtype != DType::Bool && bitsOf(node.dtype) <= 8) return true;
    // What is broadcast, such as a scale, is a small part of the bytes.
    if (node.kind != NodeKind::Broadcast && (node.isView() || isComputedElementwise(node)))
      sources.set_union(node.operands);
  }
  return false;
}

/// A CPU's library is as fast as a reduction, but only on a matrix of f32 that lies in memory.
bool isFasterOnCpu(const Graph& graph, const Node& matmul, SizeGuards& guards) {
  const NodeId matrix = viewedNode(graph, matmul.operands[1]);
  const std::optional<int64_t> rows = rowCountOf(matmul).constant();
  if (isDequantized(graph, matrix))
    return rows ? *rows <= max_quantized_rows : guards.isAtMost(rowCountOf(matmul), 1);
  return rows == 1 && (isNarrowFloat(graph[matrix].dtype) || isComputedElementwise(graph[matrix]));
}

}  // namespace

bool isFasterAsReduction(const Graph& graph, const Node& node, RewriteContext& context) {
  if (node.kind != NodeKind::Matmul) return false;
  if (context.target.is_cpu) return isFasterOnCpu(graph, node, context.guards);
  const Extent& depth = graph[node.operands[0]].shape.back();
  return rowCountOf(node) == 1 || depth == 1 || node.shape.back() == 1;
}

Value writeOutRows(const Node& matmul, llvm::ArrayRef<Value> operands) {
  const int64_t rows = rowCountOf(matmul).constant().value_or(1);
  const bool is_matrix = operands[1].shape().back() != 1 && operands[0].shape().back() != 1;
  if (rows <= 1 || !is_matrix || rows > max_quantized_rows)
    return writeOutProduct(matmul, operands);
  // A sum for each row lets one kernel convert each weight once for them all.
  Node of_row = matmul;
  of_row.shape.rbegin()[1] = 1;
  std::vector<Value> results;
  for (int64_t row = 0; row < rows; ++row) {
    std::vector<Value> own = operands.vec();
    own[0] = narrow(operands[0], -2, row, 1);
    results.push_back(writeOutProduct(of_row, own));
  }
  return cat(results, -2);
}

}  // namespace fusewright
