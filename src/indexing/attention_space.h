// An attention segment as operations around its two products.
#pragma once

#include "indexing/iteration_space.h"

namespace fusewright {

struct AttentionSpace {
  /// Its axes are those of the queries, and then `keys`, `depth` and `width`.
  IterationSpace space;
  /// The axes along which queries share their keys and values, as those of one head do, and the
  /// heads of a group.
  Dependencies rows = 0;

  /// It holds every query, key and value exactly.
  DType operand_type = DType::F32;

  /// The node of the first product.
  NodeId scores = 0;

  // Operations.
  int query = 0;
  int key = 0;
  int value = 0;
  int logit = 0;
  /// Where it holds, the logit is -inf; -1 if there is no such mask.
  int hidden = -1;
  /// One bool for the whole call. If there is one, hidden keys may be skipped only where it holds.
  int may_skip = -1;

  /// Whether a value is the first columns of its key, so that one load serves both.
  bool isLatent() const { return value == key; }
  /// A query, a key or a value, without the cast from `operand_type`, which a GPU would only undo.
  int asOperand(int id) const;
  /// Whether that is a load of `operand_type`, with nothing to compute.
  bool isLoaded(int id) const;
  llvm::ArrayRef<Axis> queryAxes() const { return llvm::ArrayRef(space.axes).drop_back(3); }
  /// The query axes that are not `rows`.
  Dependencies batches() const { return (bit(static_cast<int>(queryAxes().size())) - 1) & ~rows; }
  const Axis& keys() const { return space.axes.end()[-3]; }
  /// Of a query and a key.
  const Axis& depth() const { return space.axes.end()[-2]; }
  /// Of a value.
  const Axis& width() const { return space.axes.back(); }
};

/// Whether each element of `user` comes from one of `operand`, and no two from the same.
bool follows(const BoundGraph& bound, NodeId user, NodeId operand);

/// Each of the segment's results is an Attention node, or follows one through a chain of nodes.
OrRefusal<AttentionSpace> mapAttention(const BoundGraph& bound, const Segment& segment);

}  // namespace fusewright
