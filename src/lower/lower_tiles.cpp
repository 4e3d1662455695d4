// Lowers a space with contractions to a TileProgram.
#include "indexing/mask_summary.h"
#include "llvm/ADT/Sequence.h"
#include "lower/lower.h"
#include "lower/matmul_program.h"
#include "lower/piece_lowering.h"
#include "schedule/main_loops.h"

namespace fusewright {
namespace {

class TileLowering {
 public:
  TileLowering(const Graph& graph, const IterationSpace& space, const TileInfo& tiles,
               const TileSchedule& schedule)
      : graph_(graph),
        space_(space),
        roles_(space),
        kernel_{.pool = space.pool,
                .threads = threadsPerBlock(schedule),
                .dynamic_shared_bytes = sharedBytes(schedule, tiles),
                .resident = schedule.blocks_per_sm,
                .buffers = space.buffers},
        program_{.schedule = schedule, .operand_type = tiles.operand_type} {
    addLoops();
    if (roles_.hidden) summary_ = summarizeMask(space_, roles_);
  }

  Kernel run() && {
    for (const TileOperand& operand : roles_.operands)
      program_.operands.push_back(lowerOperand(operand));
    for (const TileContraction& first : roles_.firsts())
      program_.products.push_back(productOf(first, first.left.value()));
    for (const auto& [number, last] : llvm::enumerate(roles_.lasts()))
      program_.products.push_back(productOf(last, lowerComputedOperand(number)));
    if (const auto stores = scoreStoresOf(space_, roles_); !stores.empty())
      program_.score_stores = lowerPiece(stores, lanesOfFragments(), roles_.firsts());
    if (roles_.hidden) program_.mask = lowerMask(*roles_.hidden);
    for (const auto& [number, last] : llvm::enumerate(roles_.lasts()))
      program_.products[roles_.first_count + number].epilogue = lowerEpilogue(last);

    const TileSchedule& schedule = program_.schedule;
    kernel_.blocks =
        program_.batch.count * program_.split.count * ceilDiv(program_.row.count, schedule.rows);
    if (schedule.max_blocks > 0) kernel_.blocks = lesserOf(kernel_.blocks, schedule.max_blocks);
    finishPieces(kernel_, std::move(program_));
    return std::move(kernel_);
  }

 private:
  /// The axes that the lanes of a piece run along, and the loop over its vectors.
  struct Lanes {
    Dependencies axes = 0;
    Loop vectors;
  };

  /// The two loops along the summed axis or the columns of a contraction.
  struct AxisLoops {
    Loop elements;
    Loop vectors;
  };

  Loop addLoop(const std::string& name, Quantity count) {
    return addPieceLoop(kernel_, name, count);
  }

  /// Innermost first, as an AxisGroup has them.
  AxisList axesIn(Dependencies set) const {
    const auto inner_first = llvm::reverse(llvm::seq(static_cast<int>(space_.axes.size())));
    return AxisList(
        llvm::make_filter_range(inner_first, [&](int axis) { return (set & bit(axis)) != 0; }));
  }

  Quantity lengthOf(Dependencies set) const {
    Quantity length = 1;
    for (const int axis : axesIn(set)) length = length * space_.axes[axis].extent;
    return length;
  }

  void addLoops() {
    const int vector = program_.schedule.vector;
    lane_ = addLoop("lane", vector);
    kernel_.lanes = lane_.variable->dependencies;
    program_.batch = addLoop("batch", lengthOf(roles_.batches));
    program_.row = addLoop("row", lengthOf(roles_.rows));
    program_.row_vector = addLoop("row_vector", ceilDiv(program_.row.count, vector));
    program_.position = addLoop("position", space_.axes[roles_.streamAxis()].extent);
    program_.last_position = addLoop("last_position", program_.position.count);
    program_.split = addLoop("split", space_.splits.empty() ? 1 : space_.splits[0]->max + 1);
    axis_loops_[roles_.streamAxis()].elements = program_.position;
    for (int axis = roles_.streamAxis() + 1; axis < std::ssize(space_.axes); ++axis) {
      const Quantity extent = space_.axes[axis].extent;
      // A GPU's main loop has the width of its tiles as a constant.
      if (!kernel_.isForCpu() && extent.varies()) throw TooGeneral();
      const std::string name = axis >= roles_.lasts()[0].column_axis ? "column" : "depth";
      axis_loops_[axis] = {addLoop(name, extent),
                           addLoop(name + "_vector", ceilDiv(extent, vector))};
    }
  }

  Lanes lanesAlong(int axis) const { return {bit(axis), axis_loops_.at(axis).vectors}; }

  /// For the pieces between two products. A GPU spreads those elements over its threads, and a CPU
  /// keeps them in vectors of rows.
  std::optional<Lanes> lanesOfFragments() const {
    if (!kernel_.isForCpu()) return std::nullopt;
    return Lanes{roles_.rows, program_.row_vector};
  }

  /// Where the piece notes the variable of a contraction's part.
  int& placeOfPart(const Operation& part, Piece& piece) const {
    for (const auto& [number, first] : llvm::enumerate(roles_.firsts())) {
      if (first.operation == part.operands[0]) return piece.scores.at(number);
    }
    return piece.parts.at(part.part);
  }

  /// Makes the variables in which the main loop passes the contraction's parts, and holds them.
  void passParts(int contraction, const std::optional<Lanes>& lanes, Lowering& lowering,
                 Piece& piece) const {
    for (const auto& [id, part] : llvm::enumerate(space_.operations)) {
      if (part.kind != Operation::Kind::Part || part.operands[0] != contraction) continue;
      int& variable = placeOfPart(part, piece);
      if (variable < 0) {
        Dependencies loops = program_.row.variable->dependencies;
        const bool is_statistic = part.part < contraction_result;
        if (lanes && !is_statistic) loops |= lanes->vectors.variable->dependencies;
        if (lanes && (part.axes & lanes->axes) != 0) loops |= kernel_.lanes;
        variable = lowering.addVariable({.dtype = part.dtype, .loops = loops});
      }
      lowering.held[id] = variable;
    }
  }

  /// `goals` are one value, or else stores. They may use the parts of the `given` contractions.
  Piece lowerPiece(llvm::ArrayRef<int> goals, const std::optional<Lanes>& lanes,
                   llvm::ArrayRef<TileContraction> given = {}) {
    llvm::SmallVector<PieceAxes, 4> places;
    if (lanes) places.push_back({axesIn(lanes->axes), lanes->vectors, program_.schedule.vector});
    if (!lanes || lanes->axes != roles_.rows) places.push_back({axesIn(roles_.rows), program_.row});
    places.push_back({axesIn(roles_.batches), program_.batch});
    places.push_back({{roles_.streamAxis()}, program_.position});

    const auto prepare = [&](Lowering& lowering, Piece& piece) {
      Substitution& substitution = lowering.digits.computing().substitution;
      if (summary_.last_position != nullptr)
        substitution.set(*summary_.last_position, IndexExpr(*program_.last_position.variable));
      for (const Atom* split : space_.splits)
        substitution.set(*split, IndexExpr(*program_.split.variable));
      for (const TileContraction& contraction : given)
        passParts(contraction.operation, lanes, lowering, piece);
    };
    return fusewright::lowerPiece(graph_, space_, kernel_, goals, places, prepare);
  }

  OperandLoad lowerOperand(const TileOperand& operand) {
    // A CPU multiplies in f32, and so needs the widening cast that tensor cores do without.
    const int value = kernel_.isForCpu()
                          ? operand.operation
                          : beforeWidening(space_, operand.operation, program_.operand_type);
    const Lanes lanes = lanesAlong(operand.column_axis);
    OperandLoad load{.piece = lowerPiece(value, lanes),
                     .rows = operand.is_streamed ? program_.position : program_.row,
                     .is_streamed = operand.is_streamed,
                     .vectors = lanes.vectors};
    if (mayUseTma(program_.schedule.main_loop, operand.is_streamed)) findTma(operand, load);
    return load;
  }

  void findTma(const TileOperand& operand, OperandLoad& load) {
    const llvm::ArrayRef<Statement> statements = load.piece.vectorStatements(kernel_);
    if (!isPlainLoad(space_, operand.operation, program_.operand_type) || statements.size() != 1 ||
        !does(statements[0], Operation::Kind::Load) || statements[0].result != load.piece.result)
      return;
    const Operation& access = statements[0].operation;
    const IndexExpr column =
        IndexExpr(*load.vectors.variable) * program_.schedule.vector + IndexExpr(*lane_.variable);
    const int tile_rows =
        operand.is_streamed ? program_.schedule.stream_tile : program_.schedule.rows;
    load.tma = findBoxes(access, kernel_.buffers[access.buffer], load.rows, column,
                         space_.axes[operand.column_axis].extent, tile_rows);
    if (!load.tma) return;
    load.tensor_map = static_cast<int>(kernel_.tensor_maps.size());
    kernel_.tensor_maps.push_back(load.tma->map);
  }

  TileProduct productOf(const TileContraction& contraction,
                        std::variant<int, ComputedOperand> left) const {
    const AxisLoops& columns = axis_loops_.at(contraction.column_axis);
    return {.left = std::move(left),
            .right = contraction.right,
            .summed = axis_loops_.at(contraction.summed_axis).elements,
            .columns = columns.elements,
            .combiner = space_.operations[contraction.operation].combiner,
            .column_vectors = columns.vectors};
  }

  /// The left operand of the last contraction with this number.
  ComputedOperand lowerComputedOperand(size_t number) {
    const int left = space_.operations[roles_.lasts()[number].operation].operands[0];
    ComputedOperand computed{.general = lowerPiece(left, lanesOfFragments(), roles_.firsts())};
    int unmasked = roles_.hidden ? summary_.unmasked_lefts[number] : left;
    const Operation& last = space_.operations[unmasked];
    if (program_.schedule.folds_factor && last.is(Op::Mul)) {
      const auto is_shared = [&](int side) {
        return space_.operations[last.operands[side]].axes == 0;
      };
      if (is_shared(0) != is_shared(1)) {
        const int factor = last.operands[is_shared(0) ? 0 : 1];
        unmasked = last.operands[is_shared(0) ? 1 : 0];
        computed.factor = lowerPiece(factor, std::nullopt, roles_.firsts());
      }
    }
    if (unmasked != left)
      computed.unmasked = lowerPiece(unmasked, lanesOfFragments(), roles_.firsts());
    return computed;
  }

  TileMask lowerMask(int hidden) {
    const auto lower_test = [&](std::optional<int> test) -> std::optional<Piece> {
      if (!test) return std::nullopt;
      return lowerPiece(*test, lanesOfFragments());
    };
    return {.hidden = lowerPiece(hidden, lanesOfFragments()),
            .varies_with_rows = (space_.operations[hidden].axes & roles_.rows) != 0,
            .may_skip = lower_test(roles_.may_skip),
            .hides_all = lower_test(summary_.hides_all),
            .shows_all = lower_test(summary_.shows_all),
            .sorted = {.is_in_order = lower_test(summary_.sorted.is_in_order),
                       .hides_all = lower_test(summary_.sorted.hides_all),
                       .shows_all = lower_test(summary_.sorted.shows_all)}};
  }

  Piece lowerEpilogue(const TileContraction& last) {
    return lowerPiece(storesOf(space_, last), lanesAlong(last.column_axis), last);
  }

  const Graph& graph_;
  /// This is a copy, since the summary of the mask adds operations.
  IterationSpace space_;
  TileRoles roles_;
  MaskSummary summary_;
  Kernel kernel_;
  TileProgram program_;
  Loop lane_;
  std::map<int, AxisLoops> axis_loops_;
};

}  // namespace

Kernel lower(const BoundGraph& bound, const IterationSpace& space, const RuntimeInfo& runtime,
             const TileSchedule& schedule) {
  if (schedule.epilogue) return lowerMatmul(bound, space, runtime, schedule);
  if (schedule.main_loop == MainLoop::ThinMatmul)
    return lowerThinMatmul(bound, space, runtime, schedule);
  Kernel kernel = TileLowering(bound.graph(), space, runtime.tiles.value(), schedule).run();
  declareParameters(kernel, bound);
  return kernel;
}

}  // namespace fusewright
