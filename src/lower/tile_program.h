// The generated part of a tile kernel. The back end has the main loop, which is written by hand,
// and calls these pieces. indexing/tile_roles.h defines batches, rows and the stream axis.
#pragma once

#include "indexing/mask_summary.h"
#include "lower/kernel.h"
#include "lower/tensor_map.h"
#include "schedule/tile_schedule.h"

namespace fusewright {

/// A run of the kernel's statements that a main loop calls like a function. Its arguments are the
/// variables of the program's loops, and the results of contractions.
struct Piece {
  size_t first = 0;
  /// Its first statements run once for a row of a tile, and the others for each vector of that row.
  size_t per_row = 0;
  size_t per_vector = 0;
  /// The variable that it computes. An epilogue has none.
  int result = -1;
  // These are the variables in which the main loop passes values, or -1.
  /// For a piece between products, or a thin matmul's epilogue: the result of each one before it.
  std::array<int, 2> scores{-1, -1};
  /// For an epilogue: its product's parts, by their numbers.
  std::array<int, contraction_total + 1> parts{-1, -1, -1, -1};

  llvm::ArrayRef<Statement> statements(const Kernel& kernel) const {
    return llvm::ArrayRef(kernel.statements).slice(first, per_row + per_vector);
  }
  llvm::ArrayRef<Statement> rowStatements(const Kernel& kernel) const {
    return statements(kernel).take_front(per_row);
  }
  llvm::ArrayRef<Statement> vectorStatements(const Kernel& kernel) const {
    return statements(kernel).drop_front(per_row);
  }
};

/// How the main loop gets an operand into a tile.
struct OperandLoad {
  /// It loads and converts one vector of one row of the tile.
  Piece piece;
  /// Over the rows of its tiles: the program's `position` if it is streamed, or else its `row`.
  Loop rows;
  bool is_streamed = false;
  /// Over the vectors of such a row.
  Loop vectors;
  /// Set if TMA can do the piece's one load, with the kernel's tensor map number `tensor_map`.
  std::optional<BoxSource> tma;
  int tensor_map = 0;
};

/// Computes a last product's left operand from the results of the first ones. For attention, that
/// is the logit of a score. These pieces handle one element on a GPU, and a vector of rows on a
/// CPU.
struct ComputedOperand {
  Piece general;
  // The same where the mask shows the position: `unmasked` times `factor`, which all
  // elements share. Without the first, `general` stands in. Without the second, the factor is 1, as
  // it always is on a CPU.
  std::optional<Piece> unmasked;
  std::optional<Piece> factor;
};

struct TileProduct {
  /// An index into TileProgram::operands, or else how it is computed.
  std::variant<int, ComputedOperand> left;
  /// An index into TileProgram::operands.
  int right = 0;
  Loop summed;
  Loop columns;
  // For a last product.
  /// As in ContractionInfo.
  Combiner combiner = Combiner::Sum;
  /// Over the vectors of a row of its result.
  Loop column_vectors;
  /// It takes the product's parts, and has the stores that are made from them.
  std::optional<Piece> epilogue;
};

/// The tests of the last products' mask. Like a ComputedOperand, each handles an element or a
/// vector.
struct TileMask {
  Piece hidden;
  bool varies_with_rows = false;
  /// As in Operation::Kind::Contract.
  std::optional<Piece> may_skip;
  // As in MaskSummary. They judge the span from `position` to `last_position`.
  std::optional<Piece> hides_all;
  std::optional<Piece> shows_all;
  SortedSpanTests<Piece> sorted;
};

struct TileProgram {
  TileSchedule schedule;
  /// The type that the operands are multiplied in.
  DType operand_type = DType::F32;

  // The main loop sets the variables of these loops before it runs a piece.
  Loop batch;
  Loop row;
  /// On a CPU, over the vectors of rows.
  Loop row_vector;
  /// Along the stream axis.
  Loop position;
  Loop last_position;
  /// Over the tasks that share the stream axis.
  Loop split;
  /// For a thin matmul, over the fields of a stored weight. Its `position` counts vectors.
  Loop field;

  llvm::SmallVector<OperandLoad, 3> operands;
  /// The first ones, and then the last.
  llvm::SmallVector<TileProduct, 2> products;
  std::optional<TileMask> mask;
  /// Stores values that are made from the results of the first products. It handles an element or
  /// a vector, like a ComputedOperand. Only a backward pass without a mask has it.
  std::optional<Piece> score_stores;

  /// As in TileInfo.
  bool sharesRightOperand() const { return products.front().right == products.back().right; }
  /// All its pieces, in the order of their statements, each with a name for people.
  std::vector<std::pair<std::string, const Piece*>> namedPieces() const;
};

}  // namespace fusewright
