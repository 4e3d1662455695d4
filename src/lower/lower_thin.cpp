// Lowers a thin matmul to a TileProgram: a piece for each operand, and one epilogue for all sums.
#include "indexing/tile_roles.h"
#include "lower/lower.h"
#include "lower/pair_arithmetic.h"
#include "lower/piece_lowering.h"
#include "schedule/main_loops.h"
#include "schedule/thin_matmul.h"

namespace fusewright {
namespace {

class ThinLowering {
 public:
  ThinLowering(const BoundGraph& bound, const IterationSpace& space, const RuntimeInfo& runtime,
               const TileSchedule& schedule)
      : bound_(bound),
        space_(space),
        thin_(runtime.thin.value()),
        kernel_{.pool = space.pool,
                .threads = threadsPerBlock(schedule),
                .dynamic_shared_bytes = thinSharedBytes(schedule, runtime),
                .resident = schedule.blocks_per_sm,
                .buffers = space.buffers},
        program_{.schedule = schedule, .operand_type = thin_.operand_type} {
    addLoops();
  }

  Kernel run() && {
    program_.operands.push_back(lowerOperand(thin_.activations, thin_.column_axes, column_));
    for (const ThinInfo::Product& product : thin_.products) {
      program_.products.push_back({.left = static_cast<int>(program_.operands.size()),
                                   .summed = program_.position,
                                   .columns = column_});
      program_.operands.push_back(lowerOperand(product.weights, thin_.row_axes, program_.row));
    }
    program_.products.back().epilogue = lowerEpilogue();

    const TileSchedule& schedule = program_.schedule;
    kernel_.blocks = program_.batch.count * ceilDiv(program_.row.count, schedule.rows) *
                     ceilDiv(column_.count, schedule.columns);
    finishPieces(kernel_, std::move(program_));
    return std::move(kernel_);
  }

 private:
  void addLoops() {
    const int vector = program_.schedule.vector;
    if (vector > 1) kernel_.lanes = addPieceLoop(kernel_, "lane", vector).variable->dependencies;
    program_.batch = addPieceLoop(kernel_, "batch", space_.length(thin_.batch_axes));
    program_.row = addPieceLoop(kernel_, "row", space_.length(thin_.row_axes));
    column_ = addPieceLoop(kernel_, "column", space_.length(thin_.column_axes));
    program_.position = addPieceLoop(kernel_, "vector", space_.length(thin_.vector_axes) / vector);
    program_.field = addPieceLoop(kernel_, "field", space_.length(thin_.field_axes));
  }

  /// The main loop rounds f32 values in pairs, so a piece leaves its last rounding to that.
  int valueOfOperand(int operand) const {
    const int narrow = beforeWidening(space_, operand, thin_.operand_type);
    const Operation& rounding = space_.operations[narrow];
    const bool is_rounded = narrow != operand && rounding.is(Op::Cast) &&
                            space_.operations[rounding.operands[0]].dtype == DType::F32;
    return is_rounded ? rounding.operands[0] : narrow;
  }

  OperandLoad lowerOperand(int operand, const AxisList& axes, const Loop& rows) {
    const PieceAxes places[] = {{thin_.vector_axes, program_.position, program_.schedule.vector},
                                {thin_.field_axes, program_.field},
                                {axes, rows},
                                {thin_.batch_axes, program_.batch}};
    const int value = valueOfOperand(operand);
    const int lanes = program_.schedule.vector;
    const bool may_pair = lanes % 4 == 0 && space_.operations[value].dtype == DType::F32;
    const std::optional<int> paired =
        may_pair ? decodeIn16Bits(bound_, space_, value, thin_.operand_type) : std::nullopt;
    const Piece piece = lowerPiece(bound_.graph(), space_, kernel_, paired.value_or(value), places);
    if (paired) computeInPairs(kernel_, piece, lanes);
    return {.piece = piece, .rows = rows, .is_streamed = true, .vectors = program_.position};
  }

  /// Makes the variables in which the main loop passes the sums, and holds them.
  void passSums(Lowering& lowering, Piece& piece) const {
    for (const auto& [number, product] : llvm::enumerate(thin_.products)) {
      piece.scores.at(number) =
          lowering.addVariable({.dtype = DType::F32, .loops = program_.row.variable->dependencies});
      for (const auto& [id, part] : llvm::enumerate(space_.operations)) {
        if (part.kind == Operation::Kind::Part && part.operands[0] == product.sum)
          lowering.held[id] = piece.scores.at(number);
      }
    }
  }

  Piece lowerEpilogue() {
    std::vector<int> stores;
    for (const auto& [id, operation] : llvm::enumerate(space_.operations)) {
      if (operation.kind == Operation::Kind::Store) stores.push_back(static_cast<int>(id));
    }
    const PieceAxes places[] = {{thin_.row_axes, program_.row},
                                {thin_.column_axes, column_},
                                {thin_.batch_axes, program_.batch}};
    return lowerPiece(bound_.graph(), space_, kernel_, stores, places,
                      [&](Lowering& lowering, Piece& piece) { passSums(lowering, piece); });
  }

  const BoundGraph& bound_;
  /// A copy, since the operands get more operations.
  IterationSpace space_;
  const ThinInfo& thin_;
  Kernel kernel_;
  TileProgram program_;
  Loop column_;
};

}  // namespace

Kernel lowerThinMatmul(const BoundGraph& bound, const IterationSpace& space,
                       const RuntimeInfo& runtime, const TileSchedule& schedule) {
  Kernel kernel = ThinLowering(bound, space, runtime, schedule).run();
  declareParameters(kernel, bound);
  return kernel;
}

}  // namespace fusewright
