#include "cpu/tile_operands.h"

#include "cpu/bf16_pairs.h"

namespace fusewright::cpu {
namespace {

Type elementTypeOf(const TileSchedule& schedule) {
  return schedule.multipliesBf16() ? u16 : f32;
}

/// The columns of an operand, as the earliest product that uses it has them. A later one may use
/// fewer.
Vector columnsOf(const TilePieces& pieces, int operand) {
  for (const TileProduct& first : pieces.firsts()) {
    if (first.right == operand || std::get<int>(first.left) == operand)
      return pieces.count(first.summed);
  }
  for (const TileProduct& last : pieces.lasts()) {
    if (last.right == operand) return pieces.count(last.columns);
  }
  FW_BUG("no product uses an operand");
}

/// Writes zeros from the start of a vector up to the padded end of the row.
void clearColumns(const TilePieces& pieces, const Matrix& row, const Vector& first_vector,
                  const Vector& columns) {
  const int lanes = pieces.lanes();
  const Vector vectors = paddedColumns(pieces.program().schedule, columns) / lanes;
  forRange(first_vector, vectors,
           [&](const Vector& vector) { row.from(0, vector * lanes).vector(0, lanes).set(0); });
}

/// Runs the operand's piece for each row of the span. The rows after those, up to `padded_rows`,
/// become zeros. So does the padding of each row in bf16, where products read it.
void loadRows(TilePieces& pieces, const OperandLoad& load, const Vector& columns, const Span& span,
              const Vector& padded_rows, const Matrix& to) {
  const bool is_bf16 = pieces.program().schedule.multipliesBf16();
  pieces.forEach(load.rows, span, [&](const Vector& row) {
    pieces.runAlongRow(load.piece, load.vectors, nullptr, [&](const Vector& column) {
      Vector value = pieces.resultOf(load.piece);
      if (is_bf16) {
        // The piece has widened a bf16, so dropping the lower half is exact.
        value = (value.as(u32) >> 16).to(u16);
        const Vector has_tail = columns % pieces.lanes() != 0;
        value = select(~has_tail | pieces.firstLanes(columns - column), value, 0);
      }
      pieces.code().store(to.at(row, column), value);
    });
    if (is_bf16) clearColumns(pieces, to.from(row), pieces.count(load.vectors), columns);
  });
  forRange(span.length, padded_rows,
           [&](const Vector& row) { clearColumns(pieces, to.from(row), 0, columns); });
}

}  // namespace

Vector paddedColumns(const TileSchedule& schedule, const Vector& columns) {
  return roundUp(columns, schedule.multipliesBf16() ? bf16_terms_per_step : schedule.vector);
}

ResidentOperand::ResidentOperand(TilePieces& pieces, int operand, ScratchLayout& scratch)
    : pieces_(pieces),
      load_(pieces.program().operands[operand]),
      columns_(columnsOf(pieces, operand)) {
  const TileSchedule& schedule = pieces.program().schedule;
  const Type element = elementTypeOf(schedule);
  const Vector padded = paddedColumns(schedule, columns_);
  words_ = padded * element.bytes() / 4;
  scratch.addWithGaps(staged_, element, pieces.lanes(), padded);
  scratch.add(packed_, u32, words_ * (schedule.rows / pieces.lanes()), pieces.lanes());
}

void ResidentOperand::load(const Vector& group, const Span& rows) const {
  // What spare lanes hold reaches no result, but a denormal there would be slow.
  loadRows(pieces_, load_, columns_, rows, pieces_.lanes(), staged_);
  transposeRows(staged_.asWords(), pieces_.lanes(), words_, vectors(group));
}

StreamedOperand::StreamedOperand(TilePieces& pieces, int operand, ScratchLayout& scratch)
    : pieces_(pieces),
      load_(pieces.program().operands[operand]),
      columns_(columnsOf(pieces, operand)) {
  const TileSchedule& schedule = pieces.program().schedule;
  scratch.addWithGaps(rows_, elementTypeOf(schedule), schedule.stream_tile,
                      paddedColumns(schedule, columns_));
  if (!schedule.multipliesBf16()) return;
  for (const TileProduct& product : pieces.lasts()) {
    if (product.right != operand) continue;
    const Vector columns = paddedColumns(schedule, pieces.count(product.columns));
    transposed_columns_ = transposed_columns_ ? atLeast(*transposed_columns_, columns) : columns;
  }
  if (!transposed_columns_) return;
  scratch.addWithGaps(transposed_, u16, *transposed_columns_,
                      pieces.code().constant(i64, schedule.stream_tile));
}

void StreamedOperand::load(const Span& tile) const {
  const Vector padded_rows =
      transposed_columns_ ? roundUp(tile.length, bf16_terms_per_step) : tile.length;
  loadRows(pieces_, load_, columns_, tile, padded_rows, rows_);
  if (!transposed_columns_) return;
  const Vector& columns = *transposed_columns_;
  pieces_.code().loop(padded_rows / bf16_terms_per_step, [&](const Vector& step) {
    const Vector first = step * bf16_terms_per_step;
    transposeRows(rows_.from(first), bf16_terms_per_step, columns, transposed_.from(0, first));
  });
}

Factors StreamedOperand::resultPerPosition() const {
  return {rows_.start, rows_.rowBytes(), pieces_.code().constant(i64, 4)};
}

Factors StreamedOperand::resultPerColumn() const {
  const Vector word = pieces_.code().constant(i64, 4);
  if (transposed_columns_) return {transposed_.start, transposed_.rowBytes(), word};
  return {rows_.start, word, rows_.rowBytes()};
}

void packComputedOperand(const TileSchedule& schedule, const Matrix& matrix, const Vector& count,
                         double padding, llvm::function_ref<Vector(const Vector&)> convert) {
  Code& code = matrix.start.code();
  const auto row = [&](const Vector& number) { return matrix.vector(number, schedule.vector); };
  if (!schedule.multipliesBf16())
    return code.loop(count, [&](const Vector& term) { row(term).set(convert(row(term).get())); });

  const Vector pairs = divideUp(count, 2);
  forRange(count, pairs * 2, [&](const Vector& term) { row(term).set(padding); });
  code.loop(pairs, [&](const Vector& pair) {
    const Vector first = convert(row(pair * 2).get());
    const Vector second = convert(row(pair * 2 + 1).get());
    code.store(matrix.at(pair), roundToPairs(first, second));
  });
  forRange(pairs, roundUp(count, bf16_terms_per_step) / 2,
           [&](const Vector& pair) { row(pair).set(0); });
}

}  // namespace fusewright::cpu
