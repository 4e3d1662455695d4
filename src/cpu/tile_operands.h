// Packs the operands of a CPU's main loop into the layouts that tile_products.h describes.
#pragma once

#include "cpu/tile_pieces.h"
#include "cpu/tile_products.h"

namespace fusewright::cpu {

/// The number of columns that a matrix needs room for.
Vector paddedColumns(const TileSchedule& schedule, const Vector& columns);

/// An operand that has the block's rows. It is kept transposed, for each group of the block.
class ResidentOperand {
 public:
  ResidentOperand(TilePieces& pieces, int operand, ScratchLayout& scratch);

  void load(const Vector& group, const Span& rows) const;
  Matrix vectors(const Vector& group) const { return packed_.from(group * words_); }

 private:
  TilePieces& pieces_;
  const OperandLoad& load_;
  Vector columns_;
  Vector words_;
  /// One group's rows, before they are transposed.
  Matrix staged_;
  Matrix packed_;
};

/// The present tile of an operand that has the positions of the stream axis.
class StreamedOperand {
 public:
  StreamedOperand(TilePieces& pieces, int operand, ScratchLayout& scratch);

  void load(const Span& tile) const;
  /// For a product that sums over the columns, and has a result for each position.
  Factors resultPerPosition() const;
  /// For a product that sums over the positions, and has a result for each column.
  Factors resultPerColumn() const;

 private:
  TilePieces& pieces_;
  const OperandLoad& load_;
  Vector columns_;
  Matrix rows_;
  /// In bf16, a word must hold two terms of a sum. So a sum over the positions needs a transposed
  /// copy, with this many rows.
  std::optional<Vector> transposed_columns_;
  Matrix transposed_;
};

/// Turns a matrix with a vector of f32 for each of `count` terms into the vectors of a product, in
/// place. Each vector first passes through `convert`, which must turn `padding` into 0.
void packComputedOperand(const TileSchedule& schedule, const Matrix& matrix, const Vector& count,
                         double padding, llvm::function_ref<Vector(const Vector&)> convert);

}  // namespace fusewright::cpu
