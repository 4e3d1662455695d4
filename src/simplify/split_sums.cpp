#include "simplify/split_sums.h"

#include "ir/contraction.h"
#include "simplify/rewrite_products.h"

namespace fusewright {
namespace {

constexpr int64_t max_sum_parts = 16;
/// The f32 results of each part travel through memory. A part this long takes ten times as long to
/// multiply, so a product that had enough tiles anyway loses little.
constexpr int64_t min_part_length = 8192;
/// Each part then starts at a multiple of 16 bytes.
constexpr int64_t part_multiple = 16;

int64_t partsOfSum(const Extent& depth, SizeGuards& guards) {
  int64_t parts = 1;
  for (int64_t more = 2; more <= max_sum_parts; more *= 2) {
    const int64_t unit = more * part_multiple;
    if (!guards.isAtMost(more * min_part_length, depth) ||
        !guards.isAtMost(depth, depth / unit * unit))
      break;
    parts = more;
  }
  return parts;
}

Value multiplyInParts(GraphBuilder& builder, const Node& node, llvm::ArrayRef<Value> operands,
                      int64_t parts) {
  const Shape split{parts, operands[1].shape()[0] / parts};
  const Value left = transpose(unflatten(operands[0], 1, split), 0, 1);
  const Value right = unflatten(operands[1], 0, split);
  const Value sums = builder.add({.kind = NodeKind::Matmul,
                                  .dtype = DType::F32,
                                  .shape = {parts, node.shape[0], node.shape[1]}},
                                 {left, right});
  Value total = select(sums, 0, 0);
  for (int64_t part = 1; part < parts; ++part) total = total + select(sums, 0, part);
  if (operands.size() > 2) total = total + cast(operands[2], DType::F32);
  return cast(total, node.dtype);
}

}  // namespace

Graph splitLongSums(const Graph& graph, RewriteContext& context) {
  return rewriteProducts(graph, [&](GraphBuilder& builder, NodeId id, std::vector<Value> operands) {
    const Node& node = graph[id];
    const Extent& depth = graph[node.operands[0]].shape.back();
    const bool is_plain = node.kind == NodeKind::Matmul && node.rank() == 2;
    const bool may_split = is_plain && hasMainLoop(graph, node) && !isByteProduct(node);
    const int64_t parts = may_split ? partsOfSum(depth, context.guards) : 1;
    return parts > 1 ? multiplyInParts(builder, node, operands, parts)
                     : builder.add(node, operands);
  });
}

}  // namespace fusewright
