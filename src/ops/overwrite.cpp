// Writes through a view.
#include "ir/writes.h"
#include "ops/casts.h"
#include "ops/operands.h"
#include "support/error.h"

namespace fusewright {

Value overwrite(const Value& x, const Value& view, const Value& source) {
  GraphBuilder& builder = GraphBuilder::of({x, view, source});
  const NodeId whole = builder.idOf(x);
  const NodeId part = builder.idOf(view);
  if (!viewsBetween(builder.graph(), whole, part))
    throwUserError(
        "overwrite needs a view of {}, but {} is none; make it from that value with slices, "
        "permutations, reshapes and flips only",
        labelOf(x), labelOf(view));
  const Value replacement = broadcast(castToTensor(builder, source, x.dtype()), view.shape());
  return builder.add(nodeFrom(NodeKind::Overwrite, x, x.shape()), {x, view, replacement});
}

}  // namespace fusewright
