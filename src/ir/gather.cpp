// Ops that read at a loaded index.
#include "ir/operands.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fusewright {
namespace {

/// As i32 or i64.
Value checkedIndex(GraphBuilder& builder, const Value& index) {
  if (categoryOf(index.dtype()) != Category::Integer)
    throwUserError("an index must be an integer, but {} is {}; cast it, as in i64(x)",
                   labelOf(index), dtypeName(index.dtype()));
  const Value own = builder.adopt(index);
  return own.dtype() == DType::I64 ? own : cast(own, DType::I32);
}

}  // namespace

Value gather(const Value& x, int axis, const Value& index) {
  axis = checkedAxis(x, axis);
  if (index.rank() != x.rank())
    throwUserError(
        "gather needs an index of the rank of {}, which is {}, but {} has rank {}; reshape it, or "
        "use index_select",
        labelOf(x), x.rank(), labelOf(index), index.rank());
  GraphBuilder& builder = GraphBuilder::of({x, index});
  const Shape source = x.shape();
  const Shape shape = index.shape();
  for (int d = 0; d < x.rank(); ++d) {
    if (d != axis && shape[d] != source[d])
      builder.require(shape[d], Requirement::Relation::AtMost, source[d],
                      fmt::format("the index is longer than {} along axis {}", labelOf(x), d));
  }
  Node node = nodeFrom(NodeKind::Gather, x, shape);
  node.operands.push_back(builder.idOf(checkedIndex(builder, index)));
  node.axes = {axis};
  return builder.add(std::move(node));
}

Value indexSelect(const Value& x, int axis, const Value& index) {
  axis = checkedAxis(x, axis);
  if (index.rank() > 1)
    throwUserError("index_select needs an index of rank 1, but {} has rank {}; flatten it",
                   labelOf(index), index.rank());
  const Value positions = checkedIndex(GraphBuilder::of({x, index}), index);
  Shape shape = x.shape();
  shape[axis] = index.rank() == 0 ? 1 : index.shape()[0];
  Shape column(x.rank() - axis, 1);
  column[0] = shape[axis];
  return gather(x, axis, broadcast(reshape(positions, column), shape));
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
