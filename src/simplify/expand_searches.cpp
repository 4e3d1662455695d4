#include "simplify/expand_searches.h"

#include "ops/casts.h"
#include "simplify/expansion.h"

namespace fusewright {
namespace {

Value binarySearch(const Value& sorted, const Value& values, bool after_ties, SizeGuards& guards) {
  GraphBuilder& builder = GraphBuilder::of(sorted);
  const Extent length = sorted.shape().back();
  const int steps = bitsToCount(length + 1, guards);
  // The values stay in the graph, so that a bad index on the way to them is still reported.
  if (steps == 0) return lt(values, values);
  // The sum of two places must fit too.
  const DType dtype = steps < 31 ? DType::I32 : DType::I64;
  Value start = broadcast(castToTensor(builder, 0, dtype), values.shape());
  Value end = broadcast(castToTensor(builder, length, dtype), values.shape());
  for (int step = 0; step < steps; ++step) {
    const Value middle = (start + end) >> 1;
    // A search that has ended stays where it is, which may be after the last element.
    const Value probe = gatherInRange(sorted, minimum(middle, length - 1));
    const Value goes_down = (after_ties ? probe > values : probe >= values) | (middle >= end);
    start = where(goes_down, start, middle + 1);
    end = where(goes_down, middle, end);
  }
  return start;
}

}  // namespace

Graph expandSearches(const Graph& graph, RewriteContext& context) {
  return expandNodes(
      graph, [](const Node& node) { return node.kind == NodeKind::Search; },
      [&](NodeId id, llvm::ArrayRef<Value> operands) {
        return binarySearch(operands[0], operands[1], graph[id].ordering.after_ties,
                            context.guards);
      });
}

}  // namespace fusewright
