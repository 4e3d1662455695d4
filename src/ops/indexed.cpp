// Ops that read or write at a loaded index.
#include "ops/indexed.h"

#include "ops/casts.h"
#include "ops/operands.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fusewright {
namespace {

/// The index as i32 or i64. Throws unless it is an integer.
Value checkedIndex(GraphBuilder& builder, const Value& index) {
  if (categoryOf(index.dtype()) != Category::Integer)
    throwUserError("an index must be an integer, but {} is {}; cast it, as in i64(x)",
                   labelOf(index), dtypeName(index.dtype()));
  const Value adopted = builder.adopt(index);
  return adopted.dtype() == DType::I64 ? adopted : cast(adopted, DType::I32);
}

/// A Gather or a Scatter, with x and the index for its first operands.
Node indexedNode(NodeKind kind, const Value& x, int axis, const Value& index) {
  axis = checkedAxis(x, axis);
  Node node = nodeFrom(kind, x, kind == NodeKind::Gather ? index.shape() : x.shape());
  if (index.rank() != x.rank())
    throwUserError(
        "{} needs an index of the rank of {}, which is {}, but {} has rank {}; reshape it, or use "
        "{}",
        opName(node), labelOf(x), x.rank(), labelOf(index), index.rank(),
        kind == NodeKind::Gather ? "index_select" : "index_copy");
  GraphBuilder& builder = GraphBuilder::of({x, index});
  const Shape source = x.shape();
  const Shape shape = index.shape();
  for (int d = 0; d < x.rank(); ++d) {
    if (d != axis && shape[d] != source[d])
      builder.require(shape[d], Requirement::Relation::AtMost, source[d],
                      fmt::format("the index is longer than {} along axis {}", labelOf(x), d));
  }
  node.operands.push_back(builder.idOf(checkedIndex(builder, index)));
  node.axes = {axis};
  return node;
}

/// `depth` bounds the search, since a graph may have many paths to one node.
bool isRepeatedAlong(const Graph& graph, NodeId id, int axis, int depth) {
  const Node& node = graph[id];
  if (axis < 0 || node.shape[axis] == 1) return true;
  const auto operand_repeats = [&](NodeId operand) {
    const int aligned = node.kind == NodeKind::Permute ? node.axes[axis]
                                                       : axis - node.rank() + graph[operand].rank();
    return isRepeatedAlong(graph, operand, aligned, depth - 1);
  };
  const bool keeps_axes = llvm::is_contained(
      {NodeKind::Broadcast, NodeKind::Permute, NodeKind::Slice, NodeKind::Elementwise}, node.kind);
  return keeps_axes && depth > 0 && llvm::all_of(node.operands, operand_repeats);
}

}  // namespace

bool isRepeatedAlong(const Value& x, int axis) {
  GraphBuilder& builder = GraphBuilder::of(x);
  const NodeId id = builder.idOf(x);
  return isRepeatedAlong(builder.graph(), id, axis, /*depth=*/8);
}

Value spreadIndex(std::string_view op, const Value& x, int axis, const Value& index) {
  axis = checkedAxis(x, axis);
  if (index.rank() > 1)
    throwUserError("{} needs an index of rank 1, but {} has rank {}; flatten it", op,
                   labelOf(index), index.rank());
  const Value positions = checkedIndex(GraphBuilder::of({x, index}), index);
  Shape shape = x.shape();
  shape[axis] = index.rank() == 0 ? 1 : index.shape()[0];
  Shape column(x.rank() - axis, 1);
  column[0] = shape[axis];
  return broadcast(reshape(positions, column), shape);
}

Value gather(const Value& x, int axis, const Value& index) {
  Node node = indexedNode(NodeKind::Gather, x, axis, index);
  return GraphBuilder::of(x).add(std::move(node));
}

Value scatterWith(const Value& x, int axis, const Value& index, const Value& source,
                  std::optional<Combiner> combiner) {
  Node node = indexedNode(NodeKind::Scatter, x, axis, index);
  node.accumulates = combiner.has_value();
  node.combiner = combiner.value_or(node.combiner);
  GraphBuilder& builder = GraphBuilder::of({x, source});
  node.operands.push_back(
      builder.idOf(broadcast(castToTensor(builder, source, x.dtype()), index.shape())));
  return builder.add(std::move(node));
}

Value scatter(const Value& x, int axis, const Value& index, const Value& source) {
  return scatterWith(x, axis, index, source, std::nullopt);
}

Value indexSelect(const Value& x, int axis, const Value& index) {
  return gather(x, axis, spreadIndex("index_select", x, axis, index));
}

Value indexCopy(const Value& x, int axis, const Value& index, const Value& source) {
  return scatter(x, axis, spreadIndex("index_copy", x, axis, index), source);
}

Value embedding(const Value& ids, const Value& weight) {
  if (weight.rank() != 2)
    throwUserError(
        "embedding needs a weight of rank 2, but {} has rank {}; pass the ids, then the weight",
        labelOf(weight), weight.rank());
  const Value positions = checkedIndex(GraphBuilder::of({ids, weight}), ids);
  Shape shape = ids.shape();
  shape.push_back(weight.shape()[1]);
  return reshape(indexSelect(weight, 0, flatten(positions)), shape);
}

}  // namespace fusewright
