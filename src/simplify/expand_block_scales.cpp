#include "simplify/expand_block_scales.h"

#include "ir/contraction.h"
#include "simplify/adapt_products.h"
#include "simplify/rewrite_products.h"

namespace fusewright {
namespace {

/// Gives each of the `length` places along the axis the scale of its block.
Value withScaleForEach(GraphBuilder& builder, const Value& scales, int axis, const Extent& length) {
  return indexSelect(scales, axis, floorDivide(builder.addIota(length), scale_block_length));
}

Value multiplyScaledOperands(GraphBuilder& builder, llvm::ArrayRef<Value> operands) {
  const Shape right_shape = operands[1].shape();
  const Value of_left = withScaleForEach(builder, operands[2], 1, right_shape[0]);
  const Value of_terms = withScaleForEach(builder, operands[3], 0, right_shape[0]);
  const Value of_right = withScaleForEach(builder, of_terms, 1, right_shape[1]);
  return matmul(cast(operands[0], DType::F32) * of_left, cast(operands[1], DType::F32) * of_right);
}

}  // namespace

Graph expandBlockScales(const Graph& graph, RewriteContext& context) {
  return rewriteProducts(graph, [&](GraphBuilder& builder, NodeId id, std::vector<Value> operands) {
    const Node& node = graph[id];
    if (node.kind != NodeKind::BlockScaledMatmul) return builder.add(node, operands);
    const bool has_main_loop = !context.target.is_cpu &&
                               !isDegenerateProduct(graph, node, context.guards) &&
                               sumsWholePairs(graph, node, context.guards);
    return has_main_loop ? builder.add(node, operands) : multiplyScaledOperands(builder, operands);
  });
}

}  // namespace fusewright
