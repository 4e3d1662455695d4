#include "simplify/expand_groups.h"

#include "fusewright/sorting.h"
#include "ir/contraction.h"
#include "ir/faults.h"
#include "ir/uses.h"
#include "ops/casts.h"
#include "ops/indexed.h"
#include "simplify/adapt_products.h"
#include "simplify/expansion.h"
#include "simplify/few_rows.h"
#include "simplify/graph_rebuilder.h"
#include "simplify/groups_as_batches.h"
#include "support/access_width.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

class GroupExpander {
 public:
  GroupExpander(const Graph& graph, RewriteContext& context)
      : graph_(graph), context_(context), uses_(graph), rebuilder_(graph) {}

  Graph run() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      rebuilder_.copy(id);
      if (graph_[id].isGroupedMatmul()) rebuilder_.replace(id, expand(id));
    }
    return rebuilder_.finish();
  }

 private:
  Value operandOf(NodeId id, size_t number) const {
    return rebuilder_.valueOf(graph_[id].operands[number]);
  }

  bool isEmpty(const Extent& extent) { return context_.guards.isAtMost(extent, 0); }

  Value expand(NodeId id) {
    const Node& node = graph_[id];
    if (isEmpty(graph_[node.operands[2]].shape[0]) || isEmpty(node.shape.rbegin()[1]) ||
        isDegenerateProduct(graph_, node, context_.guards))
      return broadcast(castToTensor(rebuilder_.builder(), 0, node.dtype), node.shape);

    const Value left = operandOf(id, 0);
    const Value right = operandOf(id, 1);
    const Value ends = checkedEnds(id);
    const bool widens = isWideningMatmul(graph_, node);
    if (isFasterAsReduction(graph_, node, context_))
      return multiplyRowByRow(left, right, ends, widens);
    if (!context_.target.is_cpu && hasMainLoop(graph_, node) &&
        sumsWholePairs(graph_, node, context_.guards))
      return forMainLoop(id, ends);
    if (node.kind == NodeKind::RowGroupedMatmul && context_.target.batch_invariant)
      return multiplyRowByRow(left, right, ends, widens);

    context_.slow_paths.push_back(
        fmt::format("{} copies its groups into blocks of equal size, which doubles its work",
                    describe(graph_, id)));
    return node.kind == NodeKind::RowGroupedMatmul ? multiplyBlocksOfRows(left, right, ends, widens)
                                                   : multiplyBlocksOfTerms(left, right, ends);
  }

  /// A bad end fails the call. A GPU reports that only later, so the end also becomes the one
  /// before it, and nothing is read or written out of bounds.
  Value checkedEnds(NodeId id) {
    const Value ends = cast(operandOf(id, 2), DType::I64);
    const Value is_valid = (ends >= startsOf(ends)) & (ends <= groupedExtent(graph_, graph_[id]));
    const Value checked = withCheck(ends, is_valid, faultMessage(graph_, id), Fault::Index);
    return scanWith(cast(maximum(checked, 0), DType::I32), Combiner::Max, 0);
  }

  Value forMainLoop(NodeId id, const Value& ends) {
    const Node& node = graph_[id];
    std::vector<Value> operands{operandOf(id, 0), operandOf(id, 1), ends};
    if (node.kind == NodeKind::DepthGroupedMatmul) {
      const Value longest_first = argsort(ends - startsOf(ends), 0, /*descending=*/true);
      operands.push_back(cast(longest_first, DType::I32));
    } else if (const NodeId left = node.operands[0]; isGatherToFuse(left)) {
      operands[0] = operandOf(left, 0);
      operands.push_back(pickedRows(left));
    }
    return rebuilder_.builder().add(node, operands);
  }

  /// Whether the node picks whole rows of a matrix, and would be stored only for main loops to
  /// read.
  bool isGatherToFuse(NodeId id) {
    const Node& node = graph_[id];
    if (node.kind != NodeKind::Gather || node.axes[0] != 0 || uses_.is_output[id]) return false;
    const auto takes_it_as_left = [&](NodeId user) {
      return graph_[user].kind == NodeKind::RowGroupedMatmul;
    };
    const Shape& source = graph_[node.operands[0]].shape;
    if (source[1] != node.shape[1] || !isRepeatedAlong(operandOf(id, 1), 1) ||
        !llvm::all_of(uses_.users[id], takes_it_as_left))
      return false;
    // The rows are copied in whole vectors. A matrix with more rows might have to be computed or
    // copied first, which would cost more than gathering a few of them.
    const int64_t vector = max_access_bytes / bytesOf(node.dtype);
    return context_.guards.isAtMost(source[1], source[1] / vector * vector) &&
           context_.guards.isAtMost(source[0], node.shape[0]) && !isEmpty(source[0]);
  }

  /// The gather's index for each row. One that is out of range still fails the call.
  Value pickedRows(NodeId gather) {
    const Extent& rows = graph_[graph_[gather].operands[0]].shape[0];
    const Value checked = checkedTargets(select(operandOf(gather, 1), 1, 0), rows,
                                         faultMessage(graph_, gather), context_.guards);
    return cast(minimum(checked, rows - 1), DType::I32);
  }

  const Graph& graph_;
  RewriteContext& context_;
  Uses uses_;
  GraphRebuilder rebuilder_;
};

}  // namespace

Graph expandGroups(const Graph& graph, RewriteContext& context) {
  return GroupExpander(graph, context).run();
}

}  // namespace fusewright
