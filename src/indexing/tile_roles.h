// The role that each axis and operand of a space with contractions has in a tile kernel.
//
// A block of such a kernel owns some *rows* of one *batch*. It keeps some operands *resident* in
// shared memory, and loops over the *stream* axis, along which the others pass through in tiles.
#pragma once

#include "indexing/iteration_space.h"

namespace fusewright {

/// An operand of a contraction that is not computed from an earlier contraction.
struct TileOperand {
  int operation = 0;
  /// The axis that runs along a row of its tile.
  int column_axis = 0;
  /// Its tile's rows are positions of the stream axis. A resident operand has the block's rows.
  bool is_streamed = false;
};

struct TileContraction {
  int operation = 0;
  /// Indices into TileRoles::operands. There is no left one if it is computed from the contraction
  /// before.
  std::optional<int> left;
  int right = 0;
  int summed_axis = 0;
  int column_axis = 0;
};

struct TileRoles {
  /// The space must have a contraction.
  explicit TileRoles(const IterationSpace& space);

  llvm::SmallVector<TileContraction, 2> contractions;
  /// An operand that serves two contractions is listed once.
  llvm::SmallVector<TileOperand, 3> operands;
  /// The axes that no right operand varies with. In attention these are the queries, and the heads
  /// that share their keys.
  Dependencies rows = 0;
  /// The other axes of the results' rows.
  Dependencies batches = 0;
  /// The last contraction's operands 2 and 3, if it has them. See Operation::Kind::Contract.
  std::optional<int> hidden;
  std::optional<int> may_skip;

  int streamAxis() const { return contractions.back().summed_axis; }
  /// The columns of the final result.
  int columnAxis() const { return contractions.back().column_axis; }
  /// Whether one load serves as the right operand of the first contraction and of a later one.
  bool sharesRightOperand() const {
    return contractions.size() > 1 && contractions.front().right == contractions.back().right;
  }
};

/// The operation that `operand` is an exact cast of, if that has the type `multiplied_in`, or else
/// `operand` itself. Tensor cores take that narrow value as it is.
int beforeWidening(const IterationSpace& space, int operand, DType multiplied_in);

/// Whether the operand is only a load of the type `multiplied_in`, with nothing to compute.
bool isPlainLoad(const IterationSpace& space, int operand, DType multiplied_in);

}  // namespace fusewright
