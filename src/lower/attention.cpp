#include "lower/attention.h"

#include "indexing/attention_mask.h"
#include "indexing/position.h"
#include "llvm/ADT/BitVector.h"
#include "lower/lanes.h"
#include "lower/tensor_map.h"

namespace fusewright {
namespace {

using Kind = Operation::Kind;

class AttentionLowering {
 public:
  AttentionLowering(const AttentionSpace& mapped, const AttentionSchedule& schedule)
      : mapped_(mapped),
        kernel_{.pool = mapped.space.pool,
                .threads = schedule.threads,
                .dynamic_shared_bytes = schedule.shared_bytes,
                .resident = schedule.resident,
                .buffers = mapped.space.buffers,
                .lanes = bit(0)},
        lowered_{.pool = mapped.space.pool},
        pieces_{.schedule = schedule,
                .is_latent = mapped.isLatent(),
                .depth = mapped.depth().extent,
                .width = mapped.width().extent} {
    for (const Axis& axis : mapped.queryAxes()) {
      Axes& kind = (axis.variable->dependencies & mapped.rows) != 0 ? rows_ : batches_;
      kind.variables.push_back(axis.variable);
      kind.extents.push_back(axis.extent);
    }
    addLoops();
  }

  Kernel run() && {
    const IndexExpr row(*pieces_.row.variable);
    const auto along = [&](const Loop& vectors) {
      return IndexExpr(*vectors.variable) * pieces_.schedule.lanes + lane_;
    };
    const Lanes in_depth{row, along(pieces_.depth_vector), pieces_.depth};
    const Lanes in_width{row, along(pieces_.width_vector), pieces_.width};
    // A GPU's skeleton spreads scores and outputs over its threads.
    const IndexExpr rows = kernel_.isForCpu() ? along(pieces_.group) : row;
    const Lanes in_rows{rows, rows, pieces_.row.count};
    pieces_.query = lowerSource(mapped_.query, in_depth);
    pieces_.key_vector = lowerKeys(mapped_.key, in_depth);
    if (!pieces_.is_latent) pieces_.value_vector = lowerKeys(mapped_.value, in_width);
    pieces_.logit = lower(mapped_.logit, in_rows);
    if (mapped_.hidden >= 0) lowerMask(in_rows);
    if (!kernel_.isForCpu()) lowerVisibleLogit(in_rows);
    lowerStores(in_width);
    kernel_.blocks = pieces_.batch.count * pieces_.split.count *
                     ceilDiv(pieces_.group.count, pieces_.schedule.groups);
    if (pieces_.schedule.max_blocks > 0)
      kernel_.blocks = lesserOf(kernel_.blocks, pieces_.schedule.max_blocks);
    kernel_.attention = std::make_shared<AttentionPieces>(pieces_);
    return std::move(kernel_);
  }

 private:
  struct Axes {
    llvm::SmallVector<const Atom*, 4> variables;
    Quantities extents;

    void set(Substitution& substitution, const IndexExpr& flat) const {
      for (const auto& [variable, index] : llvm::zip_equal(variables, unflatten(flat, extents)))
        substitution.set(*variable, index);
    }
  };

  /// What a piece's lanes run along.
  struct Lanes {
    IndexExpr row;
    IndexExpr index;
    Quantity end;
  };

  Loop addLoop(const char* name, Quantity count) {
    const Dependencies own = bit(static_cast<int>(kernel_.loops.size()));
    return kernel_.loops.emplace_back(Loop{&kernel_.pool->variable(name, count, own), count});
  }

  void addLoops() {
    const int lanes = pieces_.schedule.lanes;
    lane_ = IndexExpr(*addLoop("lane", lanes).variable);
    pieces_.batch = addLoop("batch", product(batches_.extents));
    pieces_.row = addLoop("row", product(rows_.extents));
    pieces_.group = addLoop("group", ceilDiv(pieces_.row.count, lanes));
    pieces_.key = addLoop("key", mapped_.keys().extent);
    const auto& splits = mapped_.space.splits;
    pieces_.split = addLoop("split", splits.empty() ? 1 : splits[0]->max + 1);
    pieces_.depth_vector = addLoop("depth_vector", ceilDiv(pieces_.depth, lanes));
    pieces_.width_vector = addLoop("width_vector", ceilDiv(pieces_.width, lanes));
    // Their counts must be among the parameters too.
    addLoop("width", pieces_.width);
    addLoop("depth", pieces_.depth);
  }

  void lowerMask(const Lanes& in_rows) {
    pieces_.hidden = lower(mapped_.hidden, in_rows);
    if (mapped_.may_skip >= 0) pieces_.may_skip = lower(mapped_.may_skip, in_rows);
    pieces_.masks_rows = (mapped_.space.operations[mapped_.hidden].axes & mapped_.rows) != 0;
    if (kernel_.isForCpu()) return;
    summary_ = summarizeMask(mapped_);
    last_key_ = addLoop("last_key", pieces_.key.count);
    const auto lower_any = [&](int id) {
      return id >= 0 ? lower(id, in_rows) : AttentionPieces::Piece();
    };
    pieces_.hides_all = lower_any(summary_.hides_all);
    pieces_.shows_all = lower_any(summary_.shows_all);
  }

  void lowerVisibleLogit(const Lanes& in_rows) {
    int id = summary_.visible_logit >= 0 ? summary_.visible_logit : mapped_.logit;
    const std::vector<Operation>& operations = mapped_.space.operations;
    const Operation& last = operations[id];
    if (last.is(Op::Mul)) {
      const auto is_shared = [&](int side) { return operations[last.operands[side]].axes == 0; };
      if (is_shared(0) != is_shared(1)) {
        pieces_.last_factor = lower(last.operands[is_shared(0) ? 0 : 1], in_rows);
        id = last.operands[is_shared(0) ? 1 : 0];
      }
    }
    if (id != mapped_.logit) pieces_.visible_logit = lower(id, in_rows);
  }

  void lowerStores(const Lanes& in_width) {
    llvm::SmallVector<int, 3> stores;
    for (const auto& [number, operation] : llvm::enumerate(mapped_.space.operations)) {
      if (operation.kind == Kind::Store) stores.push_back(static_cast<int>(number));
    }
    pieces_.output = lower(stores, in_width);
    pieces_.output.result = -1;
    hoist(pieces_.output, in_width);
  }

  llvm::BitVector neededFor(llvm::ArrayRef<int> results) const {
    const std::vector<Operation>& operations = mapped_.space.operations;
    llvm::BitVector needed(operations.size());
    for (const int result : results) needed.set(result);
    for (int id = needed.find_last(); id >= 0; id = needed.find_prev(id)) {
      for (const int input : inputsOf(operations[id])) needed.set(input);
    }
    return needed;
  }

  Substitution substitutionFor(const Lanes& lanes) const {
    Substitution substitution;
    batches_.set(substitution, IndexExpr(*pieces_.batch.variable));
    rows_.set(substitution, lanes.row);
    substitution.set(*mapped_.keys().variable, IndexExpr(*pieces_.key.variable));
    if (summary_.last_key != nullptr)
      substitution.set(*summary_.last_key, IndexExpr(*last_key_.variable));
    for (const Atom* split : mapped_.space.splits)
      substitution.set(*split, IndexExpr(*pieces_.split.variable));
    // A piece has at most one of these two.
    substitution.set(*mapped_.depth().variable, lanes.index);
    substitution.set(*mapped_.width().variable, lanes.index);
    return substitution;
  }

  AttentionPieces::Piece lower(llvm::ArrayRef<int> results, const Lanes& lanes) {
    AttentionPieces::Piece piece{.first = kernel_.statements.size()};
    Substitution substitution = substitutionFor(lanes);
    Predicate inside;
    inside.requireLess(lanes.index, lanes.end);
    llvm::DenseMap<int, int> variables;
    const llvm::BitVector needed = neededFor(results);
    for (const unsigned id : needed.set_bits()) {
      Operation operation = mapped_.space.operations[id];
      for (int& operand : operation.operands) operand = variables.at(operand);
      // A statistic is one number for its row.
      const bool is_given = operation.kind == Kind::Part;
      const bool has_lanes = operation.part == attention_output || lanes.row == lanes.index;
      if (is_given) operation.index = has_lanes ? lane_ : IndexExpr();
      piece.result = variables[static_cast<int>(id)] =
          lowered_.adopt(std::move(operation), substitution);
      joinPositions(lowered_.operations.back());
      if (!kernel_.isForCpu()) dropIdleLane(lowered_.operations.back());
      const Operation& own = lowered_.operations.back();
      kernel_.variables.push_back(
          {.dtype = own.dtype, .loops = own.axes, .is_index = own.kind == Kind::CheckIndex});
      if (is_given)
        piece.given.at(own.part) = piece.result;
      else
        addStatement(own, piece.result, inside);
    }
    piece.count = kernel_.statements.size() - piece.first;
    return piece;
  }

  /// A distance between a key and a row then has 32 bits where they do. From 64, a GPU converts it
  /// to a float as slowly as it takes an exponential.
  void joinPositions(Operation& sum) const {
    const auto is_position = [&](int id) { return lowered_.operations[id].kind == Kind::Index; };
    if ((!sum.is(Op::Add) && !sum.is(Op::Sub)) || sum.dtype != DType::I64 ||
        !llvm::all_of(sum.operands, is_position))
      return;
    sum.index = lowered_.operations[sum.operands[0]].index +
                lowered_.operations[sum.operands[1]].index * (sum.op == Op::Add ? 1 : -1);
    sum.kind = Kind::Index;
    sum.operands.clear();
  }

  /// A load whose mask cuts between vectors, as that of a scale in a cat, is one for all lanes.
  void dropIdleLane(Operation& load) const {
    if (load.kind != Kind::Load) return;
    load.mask = withoutLane(load.mask, kernel_.loops[0].variable);
    load.axes = load.index.dependencies() | load.mask.dependencies();
  }

  AttentionPieces::Piece lowerSource(int id, const Lanes& lanes) {
    AttentionPieces::Piece piece = lower(kernel_.isForCpu() ? id : mapped_.asOperand(id), lanes);
    hoist(piece, lanes);
    return piece;
  }

  /// Or their values.
  AttentionPieces::Piece lowerKeys(int id, const Lanes& lanes) {
    AttentionPieces::Piece piece = lowerSource(id, lanes);
    if (!pieces_.schedule.usesWgmma() || !mapped_.isLoaded(id) ||
        piece.count != piece.per_row + 1 || kernel_.statements.back().result != piece.result)
      return piece;
    const Operation& load = kernel_.statements.back().operation;
    const std::optional<BoxSource> boxes =
        findBoxes(load, kernel_.buffers[load.buffer], pieces_.key, lanes.index, lanes.end,
                  pieces_.schedule.keys);
    if (!boxes) return piece;
    piece.tensor_map = static_cast<int>(kernel_.tensor_maps.size());
    piece.coordinates = boxes->coordinates;
    piece.is_paged = boxes->is_paged;
    kernel_.tensor_maps.push_back(boxes->map);
    return piece;
  }

  /// Widens the accesses of the newest piece, and orders its statements by how often they run.
  void hoist(AttentionPieces::Piece& piece, const Lanes& lanes) {
    const Dependencies in_row = lanes.index.dependencies() | kernel_.lanes;
    const auto order = [&](const Statement& own) {
      return std::tuple((own.loops & in_row) != 0, (own.loops & kernel_.lanes) != 0,
                        !isWideSource(own));
    };
    const auto statements = llvm::drop_begin(kernel_.statements, piece.first);
    for (Statement& statement : statements) {
      widen(statement);
      if (widensFp8Vector(statement.operation)) statement.width = pieces_.schedule.lanes;
    }
    std::ranges::stable_sort(statements, {}, order);
    piece.per_row =
        llvm::count_if(statements, [&](const Statement& own) { return (own.loops & in_row) == 0; });
  }

  /// One instruction then converts two elements.
  bool widensFp8Vector(const Operation& cast) const {
    if (!cast.is(Op::Cast) || cast.dtype != DType::F32) return false;
    return llvm::any_of(kernel_.statements, [&](const Statement& own) {
      return own.result == cast.operands[0] && own.width > 1 &&
             own.operation.dtype == DType::F8E4M3;
    });
  }

  void widen(Statement& statement) const {
    const Operation& access = statement.operation;
    if (kernel_.isForCpu() || !access.isAccess() ||
        (access.mask.dependencies() & kernel_.lanes) != 0)
      return;
    const Buffer& buffer = kernel_.buffers[access.buffer];
    if (!buffer.packed) statement.width = accessWidth(access, buffer, kernel_.loops[0].variable);
    statement.whole = access.mask;
  }

  void addStatement(Operation operation, int variable, const Predicate& inside) {
    const Dependencies loops = operation.axes;
    const bool is_store = operation.kind == Kind::Store;
    if ((loops & kernel_.lanes) != 0 &&
        (operation.isAccess() || operation.kind == Kind::CheckIndex))
      operation.mask.require(inside);
    operation.mask = withoutLane(operation.mask, kernel_.loops[0].variable);
    kernel_.statements.push_back(
        {.operation = std::move(operation), .result = is_store ? -1 : variable, .loops = loops});
  }

  /// A copy, since the summary of its mask adds operations.
  AttentionSpace mapped_;
  MaskSummary summary_;
  Loop last_key_;
  Kernel kernel_;
  /// Has an operation for each of the kernel's variables.
  IterationSpace lowered_;
  AttentionPieces pieces_;
  Axes batches_;
  Axes rows_;
  IndexExpr lane_;
};

}  // namespace

Kernel lowerAttention(const BoundGraph& bound, const AttentionSpace& mapped,
                      const AttentionSchedule& schedule) {
  // A GPU's skeleton has the head sizes as constants.
  if (schedule.threads > 1 && (mapped.depth().extent.varies() || mapped.width().extent.varies()))
    throw TooGeneral();
  Kernel kernel = AttentionLowering(mapped, schedule).run();
  kernel.comment = describe(schedule, mapped);
  declareParameters(kernel, bound);
  return kernel;
}

}  // namespace fusewright
