// What the main loops for a CPU share: the grid, the order of the tiles, and the products.
//
// Grid: a block is some rows of one batch, and a thread runs a stretch of blocks. A block's rows
// form *groups* of one vector each.
//
// The *first* products multiply a resident operand by a streamed one, and give a tile of scores.
// The *last* products multiply an operand that is computed from those by a streamed one, and sum
// over the stream axis. Order, for a block:
//
//   1. For each group: pack its resident operands, and clear its outputs.
//   2. For each tile, and each group that sees any of it:
//        a. Pack the streamed operands, unless an earlier group has.
//        b. Do the first products, up to the last position that the group sees.
//        c. Compute the left operands of the last products, and add those products to the outputs.
//   3. For each group: transpose its outputs, and run the epilogue row by row.
//
// The lanes of a vector are rows, so scores and outputs are kept transposed. A block does not
// depend on the others, so its bits are the same for any number of threads.
#pragma once

#include <map>

#include "cpu/tile_masks.h"
#include "cpu/tile_operands.h"

namespace fusewright::cpu {

class TileLoop {
 public:
  virtual ~TileLoop() = default;
  TileLoop(const TileLoop&) = delete;
  TileLoop& operator=(const TileLoop&) = delete;

  void emit();

 protected:
  /// A subclass's constructor may add to the scratch memory.
  TileLoop(Code& code, const Kernel& kernel);

  // A group is given by its number within the block.
  virtual void startGroup(const Vector& /*group*/) {}
  /// Step 2c, which calls `accumulate`.
  virtual void useScores(const Vector& group, const VisibleSpan& visible) = 0;
  /// Calls `runEpilogue` for the present row.
  virtual void finishRow(const Vector& group, const Vector& lane) = 0;

  /// Each has a vector for each position of the tile. They hold the results of the first products,
  /// and must then be replaced with the packed left operands of the last ones.
  llvm::ArrayRef<Matrix> scores() const { return scores_; }
  /// Multiplies a group's outputs of a last product by `scale`, and adds the tile's product.
  void accumulate(size_t last, const Vector& group, const Vector& positions,
                  const std::optional<Vector>& scale);
  /// Runs a last product's epilogue. Each vector of the row's outputs first passes through
  /// `convert`.
  void runEpilogue(size_t last, const Vector& lane,
                   llvm::function_ref<Vector(const Vector&)> convert);

  Code& code;
  const TileProgram& program;
  TilePieces pieces;
  ScratchLayout scratch;

 private:
  struct Outputs {
    Vector padded_columns;
    /// For each group, a vector for each column.
    Matrix sums;
    /// The rows of the group that is being finished.
    Matrix rows;

    Matrix of(const Vector& group) const { return sums.from(group * padded_columns); }
  };
  using GroupBody = llvm::function_ref<void(const Vector& group, const Span& rows)>;

  void addMatrices();
  void emitBlock(const Vector& block);
  void forEachGroup(GroupBody body);
  void start(const Vector& group, const Span& rows);
  void visitTile(const Span& tile);
  void computeScores(const Vector& group, const Vector& positions);
  void finish(const Vector& group, const Span& rows);

  int lanes_;
  int groups_per_block_;
  std::unique_ptr<TileProducts> products_;
  // By the numbers of the program's operands.
  std::map<int, ResidentOperand> resident_;
  std::map<int, StreamedOperand> streamed_;
  std::vector<Matrix> scores_;
  /// For each last product.
  std::vector<Outputs> outputs_;
  /// The number, within its batch, of the present block's first group.
  Vector first_group_;
};

}  // namespace fusewright::cpu
