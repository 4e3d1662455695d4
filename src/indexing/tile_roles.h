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
  /// Indices into TileRoles::operands. There is no left one if it is computed from the first
  /// contractions.
  std::optional<int> left;
  int right = 0;
  int summed_axis = 0;
  int column_axis = 0;
};

struct TileRoles {
  /// The space must have a contraction.
  explicit TileRoles(const IterationSpace& space);

  /// The first ones, and then the last. See indexing/contraction_placement.h.
  llvm::SmallVector<TileContraction, 4> contractions;
  size_t first_count = 0;
  /// An operand that serves two contractions is listed once.
  llvm::SmallVector<TileOperand, 3> operands;
  /// The axes that no right operand varies with. In attention these are the queries, and the heads
  /// that share their keys.
  Dependencies rows = 0;
  /// The other axes of the results' rows.
  Dependencies batches = 0;
  /// The last contractions' operands 2 and 3, if they have them. See Operation::Kind::Contract.
  std::optional<int> hidden;
  std::optional<int> may_skip;

  int streamAxis() const { return contractions.back().summed_axis; }
  llvm::ArrayRef<TileContraction> firsts() const {
    return llvm::ArrayRef(contractions).take_front(first_count);
  }
  llvm::ArrayRef<TileContraction> lasts() const {
    return llvm::ArrayRef(contractions).drop_front(first_count);
  }
};

/// The stores that are made from the contraction's result.
llvm::SmallVector<int, 3> storesOf(const IterationSpace& space, const TileContraction& contraction);

/// The stores of values that lie between the first contractions and the last.
llvm::SmallVector<int, 3> scoreStoresOf(const IterationSpace& space, const TileRoles& roles);

/// The operation that `operand` is an exact cast of, if that has the type `multiplied_in`, or else
/// `operand` itself. Tensor cores take that narrow value as it is.
int beforeWidening(const IterationSpace& space, int operand, DType multiplied_in);

/// Whether the operand is only a load of the type `multiplied_in`, with nothing to compute.
bool isPlainLoad(const IterationSpace& space, int operand, DType multiplied_in);

}  // namespace fusewright
