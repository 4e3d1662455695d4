#include "simplify/pad_matmuls.h"

#include "llvm/Support/MathExtras.h"
#include "simplify/rewrite_products.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

constexpr int64_t row_multiple = 8;
// With every side this long, a matmul takes far longer than copying its operands.
constexpr int64_t min_padded_side = 512;

int64_t zerosToAlign(int64_t side) {
  return static_cast<int64_t>(llvm::alignTo(side, row_multiple)) - side;
}

bool isTransposed(const Value& matrix) {
  const Node& node = *GraphBuilder::nodeOf(matrix);
  return node.kind == NodeKind::Permute && node.axes[0] == 1;
}

/// Pads beneath a transpose, so that the copy is a plain one and other matmuls can share it.
Value padMatrix(GraphBuilder& builder, const Value& matrix, int64_t rows, int64_t columns) {
  if (!isTransposed(matrix)) return pad(matrix, {0, columns, 0, rows});
  const Value beneath = builder.valueOf(GraphBuilder::nodeOf(matrix)->operands[0]);
  return transpose(pad(beneath, {0, rows, 0, columns}), 0, 1);
}

Value padMatmul(GraphBuilder& builder, Node node, std::vector<Value> operands) {
  if (node.kind != NodeKind::Matmul || node.rank() != 2 || !node.matmul.pad)
    return builder.add(std::move(node), operands);
  // A named size may be too small to repay the copies.
  const auto length = [](const Extent& extent) { return extent.constant().value_or(0); };
  const Shape shape = node.shape;
  const MatmulSides sides{length(shape[0]), length(operands[0].shape()[1]), length(shape[1])};
  const MatmulSides zeros = matmulPadding(bytesOf(node.dtype), sides, isTransposed(operands[0]),
                                          isTransposed(operands[1]));
  if (zeros == MatmulSides{}) return builder.add(std::move(node), operands);

  const auto [more_rows, more_depth, more_columns] = zeros;
  operands[0] = padMatrix(builder, operands[0], more_rows, more_depth);
  operands[1] = padMatrix(builder, operands[1], more_depth, more_columns);
  if (operands.size() > 2) operands[2] = pad(operands[2], 0, 0, more_columns);
  node.shape = {shape[0] + more_rows, shape[1] + more_columns};
  const Value padded = builder.add(std::move(node), operands);
  return narrow(narrow(padded, 0, 0, shape[0]), 1, 0, shape[1]);
}

}  // namespace

MatmulSides matmulPadding(int element_bytes, MatmulSides sides, bool a_is_transposed,
                          bool b_is_transposed) {
  if (element_bytes != 2 || std::ranges::min(sides) < min_padded_side) return {};
  // Only a side that is contiguous in one of the three matrices needs to be aligned.
  const auto [rows, depth, columns] = sides;
  const bool depth_is_contiguous = !a_is_transposed || b_is_transposed;
  return {a_is_transposed ? zerosToAlign(rows) : 0, depth_is_contiguous ? zerosToAlign(depth) : 0,
          zerosToAlign(columns)};
}

Graph padMatmuls(const Graph& graph) {
  return rewriteProducts(graph, [&](GraphBuilder& builder, NodeId id, std::vector<Value> operands) {
    return padMatmul(builder, graph[id], std::move(operands));
  });
}

}  // namespace fusewright
