#include "cpu/scratch_matrix.h"

#include "cpu/linker.h"
#include "cpu/transpose.h"

namespace fusewright::cpu {

void ScratchLayout::add(Matrix& matrix, Type type, const Vector& rows, const Vector& stride) {
  matrix.type = type;
  matrix.stride = code_.constant(i64, 0) + stride;
  matrices_and_bytes_.emplace_back(&matrix, roundUp(matrix.rowBytes() * rows, cache_line));
}

void ScratchLayout::addWithGaps(Matrix& matrix, Type type, const Vector& rows,
                                const Vector& columns) {
  add(matrix, type, rows, columns + cache_line / type.bytes());
}

void ScratchLayout::allocate() {
  Vector total = code_.constant(i64, 0);
  for (const auto& [matrix, bytes] : matrices_and_bytes_) total = total + bytes;
  Vector next = code_.call(scratch_function, pointer, total);
  for (const auto& [matrix, bytes] : matrices_and_bytes_) {
    matrix->start = next;
    next = next.plusBytes(bytes);
  }
}

void forRange(const Vector& first, const Vector& end, Code::Body body) {
  const Vector count = end - first;
  Code& code = count.code();
  code.branch(count > 0, Code::Odds::Even,
              [&] { code.loop(count, [&](const Vector& step) { body(first + step); }); });
}

void transposeRows(const Matrix& from, int rows, const Vector& columns, const Matrix& to) {
  Code& code = from.start.code();
  const int side = max_access_bytes / from.type.bytes();
  code.loop(divideUp(columns, side), [&](const Vector& step) {
    const Matrix source = from.from(0, step * side);
    SquareRows squares;
    for (int row_in_square = 0; row_in_square < side; ++row_in_square) {
      Vectors runs;
      for (int row = row_in_square; row < rows; row += side)
        runs.push_back(source.vector(row, side).get());
      squares.push_back(join(runs));
    }
    const Matrix target = to.from(step * side);
    for (const auto& [row, vector] : llvm::enumerate(transposeSquares(squares)))
      code.store(target.at(row), vector);
  });
}

}  // namespace fusewright::cpu
