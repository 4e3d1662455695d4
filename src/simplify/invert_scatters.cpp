#include "simplify/invert_scatters.h"

#include "ir/faults.h"
#include "llvm/ADT/Sequence.h"
#include "ops/casts.h"
#include "ops/indexed.h"
#include "ops/operands.h"
#include "simplify/expansion.h"
#include "simplify/graph_rebuilder.h"
#include "sizes/extent_algebra.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

/// Beside such a row, its number is a small part of the bytes.
constexpr int64_t min_inverted_row = 64;

bool isScatterOfRows(const GraphRebuilder& rebuilder, const Node& node, RewriteContext& context) {
  const Graph& graph = rebuilder.graph();
  if (node.kind != NodeKind::Scatter || node.accumulates || node.operands.size() > 3 ||
      node.axes[0] != 0 || isQuantized(node.dtype) ||
      graph[viewedNode(graph, node.operands[0])].kind != NodeKind::Constant)
    return false;
  const Value index = rebuilder.valueOf(node.operands[1]);
  const auto has_whole_rows = [&](int axis) {
    return index.shape()[axis] == node.shape[axis] && isRepeatedAlong(index, axis);
  };
  const Extent row = productOf(llvm::ArrayRef(node.shape).drop_front());
  // With as many rows as targets it is as a rule a permutation, so the gather computes each once.
  return node.rank() > 1 && index.shape()[0] == node.shape[0] &&
         llvm::all_of(llvm::seq(1, node.rank()), has_whole_rows) &&
         context.guards.isAtMost(context.target.threshold(min_inverted_row, 2), row);
}

Value gatherScatteredRows(const GraphRebuilder& rebuilder, NodeId id) {
  const Node& node = rebuilder.graph()[id];
  GraphBuilder& builder = rebuilder.builder();
  Value targets = rebuilder.valueOf(node.operands[1]);
  while (targets.rank() > 1) targets = select(targets, -1, 0);
  const Extent rows = node.shape[0];
  const Value none = broadcast(castToTensor(builder, -1, DType::I64), {rows});
  const Value sources = builder.add({.kind = NodeKind::Scatter,
                                     .dtype = DType::I64,
                                     .shape = {rows},
                                     .axes = {0},
                                     .message = faultMessage(rebuilder.graph(), id)},
                                    {none, targets, builder.addIota(rows)});
  const Value source = rebuilder.valueOf(node.operands[2]);
  const Value gathered =
      gatherInRange(source, spreadIndex("scatter", source, 0, maximum(sources, 0)), 0);
  return where(withTrailingAxes(sources >= 0, node.rank() - 1), gathered,
               rebuilder.valueOf(node.operands[0]));
}

}  // namespace

Graph invertScatters(const Graph& graph, RewriteContext& context) {
  GraphRebuilder rebuilder(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    rebuilder.copy(id);
    if (isScatterOfRows(rebuilder, graph[id], context))
      rebuilder.replace(id, gatherScatteredRows(rebuilder, id));
  }
  return rebuilder.finish();
}

}  // namespace fusewright
