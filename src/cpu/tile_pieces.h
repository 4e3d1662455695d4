// Runs the generated pieces of a TileProgram inside a CPU's main loop.
#pragma once

#include "cpu/scratch_matrix.h"
#include "cpu/statements.h"
#include "lower/tile_program.h"

namespace fusewright::cpu {

/// Neighbouring rows, or neighbouring positions of the stream axis.
struct Span {
  Vector first;
  Vector length;
};

class TilePieces {
 public:
  TilePieces(Code& code, const Kernel& kernel);

  Code& code() const { return code_; }
  const TileProgram& program() const { return *kernel_.tile_program; }
  /// tile_loop.h defines the first and the last products.
  llvm::ArrayRef<TileProduct> firsts() const;
  llvm::ArrayRef<TileProduct> lasts() const;
  int lanes() const { return program().schedule.vector; }
  /// A mask of the first `count` lanes.
  Vector firstLanes(const Vector& count) const;

  Vector count(const Loop& loop) const { return indices_.number(loop.count); }
  void set(const Loop& loop, const Vector& value) { indices_.set(*loop.variable, value); }
  /// Takes the loop's variable through the span. `body` gets its distance from the span's start.
  void forEach(const Loop& loop, const Span& span, Code::Body body);

  /// Sets the variable in which a piece takes a contraction's part. It does nothing for -1.
  void pass(int variable, const Vector& value) const;
  /// Runs a whole piece, at the present steps of the loops, and returns its result.
  Vector compute(const Piece& piece) const;

  /// Replaces the results of the first products with the left operands of the last ones. Both are
  /// in `scores`, by their products' numbers, with a vector for each position of the span.
  /// `observe` may be null, and gets each new vector. `is_unmasked` is as in VisibleSpan. It also
  /// runs the program's stores of scores.
  void computeLeftOperands(const Span& positions, const Vector& is_unmasked,
                           llvm::ArrayRef<Matrix> scores, Code::Body observe);

  /// Runs a piece along the present row of its tile. `before` and `after` run around it for each
  /// vector, and get that vector's first column. Either may be null.
  void runAlongRow(const Piece& piece, const Loop& vectors, Code::Body before, Code::Body after);
  /// What the piece has computed last.
  Vector resultOf(const Piece& piece) const { return variables_.get(piece.result).spread(lanes()); }

 private:
  void runAlongStream(llvm::ArrayRef<const Piece*> pieces, const Span& positions,
                      llvm::ArrayRef<Matrix> scores, Code::Body observe);
  /// Emits the statements that are the same at all positions, such as a load for each row. Returns
  /// the others.
  std::vector<const Statement*> hoistFromStream(const Piece& piece) const;
  void write(llvm::ArrayRef<Statement> statements) const;

  Code& code_;
  const Kernel& kernel_;
  Indices indices_;
  Variables variables_;
  StatementWriter writer_;
};

}  // namespace fusewright::cpu
