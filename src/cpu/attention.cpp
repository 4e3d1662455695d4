// Attention's main loop for a CPU.
//
// Grid: a block is some queries of one batch, and a thread runs a stretch of blocks. A block's
// queries form *groups* of one vector each.
//
// Algebra, for each tile of keys K and values V, and each group that sees any of those keys:
//
//     S = Q K^T;   x = logits(S);   new_max = max(max, largest x);   c = exp(max - new_max)
//     P = exp(x - new_max);   sum = sum * c + sum of P;   O = O * c + P V
//
// Order, for a block:
//   1. Load the queries of each group, and clear its O, max and sum.
//   2. For each tile, and each group: skip it if the mask hides the tile from the whole group.
//      Otherwise convert K and V to f32, unless an earlier group has, and do the algebra.
//   3. Run the epilogue on O / sum, row by row.
//
// The lanes of a vector are queries. So the softmax never looks across lanes, and both products
// multiply a vector by a single element of K or V. For that, Q, S and O are kept transposed.
#include "cpu/attention.h"

#include <cmath>
#include <numbers>

#include "cpu/functions.h"
#include "cpu/linker.h"
#include "cpu/statements.h"
#include "lower/tile_program.h"

namespace fusewright::cpu {
namespace {

using Odds = Code::Odds;

/// Rows of f32s in scratch memory.
struct Matrix {
  Vector start;
  Vector stride;

  Vector at(const Vector& row, const Vector& column = 0) const {
    return start.plusBytes((stride * row + column) * 4);
  }
  Matrix from(const Vector& row) const { return {at(row), stride}; }
};

/// A Matrix, or its transpose.
struct Factors {
  Vector start;
  Vector row_stride;
  Vector column_stride;
};

Vector fastExponential(const Vector& x) {
  return function(Op::FastExp2, x * std::numbers::log2e);
}

class AttentionEmitter {
 public:
  AttentionEmitter(Code& code, const Kernel& kernel)
      : code_(code),
        kernel_(kernel),
        program_(*kernel.tile_program),
        schedule_(program_.schedule),
        query_(program_.operands[0]),
        key_(program_.operands[program_.products[0].right]),
        value_(program_.operands[program_.products[1].right]),
        lanes_(schedule_.vector),
        groups_(schedule_.rows / lanes_),
        indices_(code, kernel, [this](int variable) { return variables_.get(variable); }),
        variables_(code, kernel, indices_, {}),
        writer_(code, kernel, indices_, variables_),
        padded_depth_(count(key_.vectors) * lanes_),
        padded_width_(count(program_.products.back().column_vectors) * lanes_) {
    placeScratch();
  }

  void run() {
    const Vector blocks_per_batch = (count(program_.row_vector) + (groups_ - 1)) / groups_;
    const Vector first = code_.argument(1);
    code_.loop(code_.argument(2) - first, [&](const Vector& number) {
      set(program_.batch, (first + number) / blocks_per_batch);
      first_group_ = (first + number) % blocks_per_batch * groups_;
      forEachGroup([&](const Group& group) { start(group); });
      code_.loop((count(program_.position) + (schedule_.stream_tile - 1)) / schedule_.stream_tile,
                 [&](const Vector& tile) { visitTile(tile * schedule_.stream_tile); });
      forEachGroup([&](const Group& group) { finish(group); });
    });
  }

 private:
  struct Group {
    Vector first_row;
    Vector rows;
    Matrix queries;
    Matrix outputs;
    Slot max;
    Slot sum;
  };

  struct Tile {
    Vector first_key;
    Vector keys;
  };

  Vector number(int64_t value) const { return code_.constant(i64, value); }
  Vector count(const Loop& loop) const { return indices_.number(loop.count); }
  void set(const Loop& loop, const Vector& value) { indices_.set(*loop.variable, value); }
  Slot vectorAt(const Vector& address) const { return {address, f32, lanes_}; }
  Vector laneNumbers() const { return indices_.get(*indices_.lane()).to(i64); }

  Vector multiplyAdd(const Vector& a, const Vector& b, const Vector& c) const {
    return code_.target().has_fma ? fma(a, b, c) : a * b + c;
  }

  void placeScratch() {
    // The gap spreads a column over all the sets of the cache.
    constexpr int gap = cache_line / 4;
    const Vector vector = number(lanes_);
    const std::array<std::tuple<Matrix*, Vector, Vector>, 6> parts{
        {{&queries_, padded_depth_ * groups_, vector},
         {&outputs_, padded_width_ * groups_, vector},
         {&statistics_, number(int64_t{2} * groups_), vector},
         {&scores_, number(schedule_.stream_tile), vector},
         {&keys_, number(schedule_.stream_tile), padded_depth_ + gap},
         {&values_, number(schedule_.stream_tile), padded_width_ + gap}}};
    Vector bytes = number(0);
    for (const auto& [matrix, rows, stride] : parts) bytes = bytes + rows * stride * 4;
    Vector next = code_.call(scratch_function, pointer, bytes);
    for (const auto& [matrix, rows, stride] : parts) {
      *matrix = {next, stride};
      next = matrix->at(rows);
    }
    if (program_.sharesRightOperand()) values_ = keys_;
  }

  void write(llvm::ArrayRef<Statement> statements) const {
    for (const Statement& statement : statements) writer_.write(statement);
  }

  /// Runs a whole piece for the present group and key.
  Vector compute(const Piece& piece) const {
    write(piece.statements(kernel_));
    return variables_.get(piece.result).spread(lanes_);
  }

  /// Runs the rest of a piece inside `forEachVector`.
  Vector computeVector(const Piece& piece) const {
    write(piece.vectorStatements(kernel_));
    return variables_.get(piece.result).spread(lanes_);
  }

  /// Sets the variable of a contraction's part, if the piece has one for it.
  void pass(int variable, const Vector& value) const {
    if (variable < 0) return;
    // Along an axis of one element, the piece has no lanes.
    const bool wants_lanes = indices_.hasLanes(kernel_.variables[variable].loops);
    variables_.set(variable, wants_lanes ? value : value.lane(0));
  }

  void forEachGroup(llvm::function_ref<void(const Group&)> body) {
    code_.loop(
        atMost(count(program_.row_vector) - first_group_, groups_), [&](const Vector& place) {
          set(program_.row_vector, first_group_ + place);
          const Vector first_row = (first_group_ + place) * lanes_;
          body({first_row, atMost(count(program_.row) - first_row, lanes_),
                queries_.from(place * padded_depth_), outputs_.from(place * padded_width_),
                vectorAt(statistics_.at(place * 2)), vectorAt(statistics_.at(place * 2 + 1))});
        });
  }

  /// `body` gets the row's lane.
  void forEachRow(const Group& group, Code::Body body) {
    code_.loop(group.rows, [&](const Vector& lane) {
      set(program_.row, group.first_row + lane);
      body(lane);
    });
  }

  /// Runs the piece's statements for the present row or key, and then loops over that row's
  /// vectors. `body` gets the first column of each.
  void forEachVector(const Piece& piece, const Loop& vectors, Code::Body body) {
    write(piece.rowStatements(kernel_));
    code_.loop(count(vectors), [&](const Vector& step) {
      set(vectors, step);
      body(step * lanes_);
    });
  }

  /// `body` gets the key's place in the tile.
  void forEachKey(const Tile& tile, Code::Body body) {
    code_.loop(tile.keys, [&](const Vector& key) {
      set(program_.position, tile.first_key + key);
      body(key);
    });
  }

  void start(const Group& group) {
    const auto clear = [&](const Matrix& matrix, const Vector& rows) {
      code_.loop(rows, [&](const Vector& row) { vectorAt(matrix.at(row)).set(0); });
    };
    clear(group.outputs, padded_width_);
    // What spare lanes hold reaches no result, but a denormal there would be slow.
    code_.branch(group.rows < lanes_, Odds::Rarely, [&] { clear(group.queries, padded_depth_); });
    group.max.set(-HUGE_VAL);
    group.sum.set(0);
    forEachRow(group, [&](const Vector& lane) {
      forEachVector(query_.piece, query_.vectors, [&](const Vector& column) {
        code_.scatter(group.queries.at(laneNumbers() + column, lane), computeVector(query_.piece));
      });
    });
  }

  void visitTile(const Vector& first_key) {
    const Tile tile{first_key, atMost(count(program_.position) - first_key, schedule_.stream_tile)};
    const Slot is_loaded = code_.local(boolean, 1);
    is_loaded.set(0);
    const Vector is_sorted = isSorted(tile);
    forEachGroup([&](const Group& group) {
      code_.branch(seesAny(group, tile, is_sorted), Odds::Even, [&] {
        code_.branch(~is_loaded.get(), Odds::Even, [&] {
          load(tile, key_, keys_);
          if (!program_.sharesRightOperand()) load(tile, value_, values_);
        });
        is_loaded.set(1);
        attend(group, tile);
      });
    });
  }

  /// Whether the mask's SortedSpanTests are right for the tile.
  Vector isSorted(const Tile& tile) {
    if (!program_.mask || !program_.mask->sorted.is_in_order) return code_.constant(boolean, 1);
    const Piece& is_in_order = *program_.mask->sorted.is_in_order;
    const Slot is_sorted = code_.local(boolean, 1);
    is_sorted.set(1);
    code_.loop(tile.keys - 1, [&](const Vector& key) {
      set(program_.position, tile.first_key + key);
      set(program_.last_position, tile.first_key + key + 1);
      is_sorted.set(is_sorted.get() & compute(is_in_order).lane(0));
    });
    return is_sorted.get();
  }

  Vector holdsForAllRows(const Vector& test, const Group& group) const {
    return ~anyLane(~test & (laneNumbers().to(i32) < group.rows.to(i32)));
  }

  /// Whether the two ends of the tile prove that the mask hides it from the group.
  Vector hidesAll(const TileMask& mask, const Group& group, const Tile& tile,
                  const Vector& is_sorted) {
    set(program_.position, tile.first_key);
    set(program_.last_position, tile.first_key + tile.keys - 1);
    Vector hides = code_.constant(boolean, 0);
    if (mask.hides_all) hides = holdsForAllRows(compute(*mask.hides_all), group);
    if (mask.sorted.hides_all)
      hides = hides | (is_sorted & holdsForAllRows(compute(*mask.sorted.hides_all), group));
    return hides;
  }

  Vector seesAny(const Group& group, const Tile& tile, const Vector& is_sorted) {
    if (!program_.mask) return code_.constant(boolean, 1);
    const TileMask& mask = *program_.mask;
    const Slot key = code_.local(i64, 1);
    const Slot sees = code_.local(boolean, 1);
    key.set(0);
    sees.set(0);
    code_.branch(~hidesAll(mask, group, tile, is_sorted), Odds::Even, [&] {
      code_.repeat([&] {
        set(program_.position, tile.first_key + key.get());
        Vector is_skipped = compute(mask.hidden);
        if (mask.may_skip) is_skipped = is_skipped & compute(*mask.may_skip);
        sees.set(~holdsForAllRows(is_skipped, group));
        key.set(key.get() + 1);
        return ~sees.get() & (key.get() < tile.keys);
      });
    });
    return sees.get();
  }

  void load(const Tile& tile, const OperandLoad& operand, const Matrix& to) {
    forEachKey(tile, [&](const Vector& key) {
      forEachVector(operand.piece, operand.vectors, [&](const Vector& column) {
        code_.store(to.at(key, column), computeVector(operand.piece));
      });
    });
  }

  /// Multiplies the first `results` rows of `factors` by the first `steps` rows of `vectors`.
  /// `take` gets the number and the vector of each result. Their count is rounded up to whole
  /// accumulators.
  void multiply(const Vector& results, const Vector& steps, const Factors& factors,
                const Matrix& vectors,
                llvm::function_ref<void(const Vector&, const Vector&)> take) const {
    code_.loop((results + (schedule_.accumulators - 1)) / schedule_.accumulators,
               [&](const Vector& turn) {
                 const Vector first = turn * schedule_.accumulators;
                 llvm::SmallVector<Slot, 16> sums;
                 while (std::ssize(sums) < schedule_.accumulators)
                   sums.emplace_back(code_.local(f32, lanes_)).set(0);
                 code_.loop(steps, [&](const Vector& step) {
                   const Vector vector = vectorAt(vectors.at(step)).get();
                   const Vector start = factors.start.plusBytes(
                       (factors.row_stride * first + factors.column_stride * step) * 4);
                   for (const auto& [place, sum] : llvm::enumerate(sums)) {
                     const Vector factor =
                         code_.load(start.plusBytes(factors.row_stride * (place * 4)), f32);
                     sum.set(multiplyAdd(vector, factor, sum.get()));
                   }
                 });
                 for (const auto& [place, sum] : llvm::enumerate(sums))
                   take(first + place, sum.get());
               });
  }

  /// One step of the online softmax. It replaces the scores with their weights, and returns the
  /// correction for all that was summed before.
  Vector softmax(const Group& group, const Tile& tile) {
    const Piece& logit_piece = std::get<ComputedOperand>(program_.products[1].left).general;
    const Vector old_max = group.max.get();
    const Slot max = code_.local(f32, lanes_);
    const Slot has_no_nan = code_.local(boolean, lanes_);
    max.set(old_max);
    has_no_nan.set(~isNan(old_max));
    forEachKey(tile, [&](const Vector& key) {
      const Slot score = vectorAt(scores_.at(key));
      pass(logit_piece.scores[0], score.get());
      const Vector logit = compute(logit_piece);
      score.set(logit);
      max.set(atLeast(max.get(), logit));
      has_no_nan.set(has_no_nan.get() & ~isNan(logit));
    });
    max.set(select(has_no_nan.get(), max.get(), NAN));
    group.max.set(max.get());
    const Vector shift = select(max.get() == -HUGE_VAL, 0, max.get());
    const Slot sum = code_.local(f32, lanes_);
    sum.set(0);
    code_.loop(tile.keys, [&](const Vector& key) {
      const Slot score = vectorAt(scores_.at(key));
      const Vector weight = fastExponential(score.get() - shift);
      score.set(weight);
      sum.set(sum.get() + weight);
    });
    Vector factor = fastExponential(old_max - shift);
    group.sum.set(group.sum.get() * factor + sum.get());
    return factor;
  }

  void score(const Group& group, const Tile& tile) const {
    const Vector depth = count(program_.products[0].summed);
    code_.loop((depth + (schedule_.summation_run - 1)) / schedule_.summation_run,
               [&](const Vector& run) {
                 const Vector first = run * schedule_.summation_run;
                 multiply(tile.keys, atMost(depth - first, schedule_.summation_run),
                          {keys_.at(number(0), first), keys_.stride, number(1)},
                          group.queries.from(first), [&](const Vector& key, const Vector& sum) {
                            const Slot score = vectorAt(scores_.at(key));
                            score.set(select(run == 0, sum, score.get() + sum));
                          });
               });
  }

  void attend(const Group& group, const Tile& tile) {
    score(group, tile);
    const Vector factor = softmax(group, tile);
    multiply(count(program_.products[1].columns), tile.keys,
             {values_.start, number(1), values_.stride}, scores_,
             [&](const Vector& column, const Vector& sum) {
               const Slot output = vectorAt(group.outputs.at(column));
               output.set(multiplyAdd(output.get(), factor, sum));
             });
  }

  void finish(const Group& group) {
    forEachRow(group, [&](const Vector& lane) {
      const Vector sum = code_.load(group.sum.address.plusBytes(lane * 4), f32);
      const Piece& epilogue = program_.products.back().epilogue.value();
      pass(epilogue.parts[0], code_.load(group.max.address.plusBytes(lane * 4), f32));
      pass(epilogue.parts[1], sum);
      forEachVector(epilogue, program_.products.back().column_vectors, [&](const Vector& column) {
        pass(epilogue.parts[contraction_result],
             code_.gather(group.outputs.at(laneNumbers() + column, lane), f32) / sum);
        write(epilogue.vectorStatements(kernel_));
      });
    });
  }

  Code& code_;
  const Kernel& kernel_;
  const TileProgram& program_;
  const TileSchedule& schedule_;
  const OperandLoad& query_;
  const OperandLoad& key_;
  const OperandLoad& value_;
  int lanes_;
  /// The groups of a block.
  int groups_;
  Indices indices_;
  Variables variables_;
  StatementWriter writer_;
  /// The two head sizes, rounded up to whole vectors.
  Vector padded_depth_;
  Vector padded_width_;
  /// The number of the present block's first group.
  Vector first_group_;

  // These three have a part for each of a block's groups.
  Matrix queries_;
  Matrix outputs_;
  Matrix statistics_;
  // These three are for the present tile.
  Matrix scores_;
  Matrix keys_;
  Matrix values_;
};

}  // namespace

void emitAttention(Code& code, const Kernel& kernel) {
  AttentionEmitter(code, kernel).run();
}

}  // namespace fusewright::cpu
