// The matrices that a CPU's main loop keeps in its thread's scratch memory.
#pragma once

#include "cpu/code.h"

namespace fusewright::cpu {

/// Row-major. A bf16 element has the type u16.
struct Matrix {
  Vector start;
  /// In elements.
  Vector stride;
  Type type = f32;

  Vector rowBytes() const { return stride * type.bytes(); }
  Vector at(const Vector& row, const Vector& column = 0) const {
    return start.plusBytes((stride * row + column) * type.bytes());
  }
  /// The part that starts at this element.
  Matrix from(const Vector& row, const Vector& column = 0) const {
    return {at(row, column), stride, type};
  }
  /// The first elements of a row, as one vector.
  Slot vector(const Vector& row, int lanes) const { return {at(row), type, lanes}; }
  /// The same memory as 32-bit words.
  Matrix asWords() const { return {start, rowBytes() / 4, u32}; }
};

/// Collects the matrices of a kernel, which then share one allocation.
class ScratchLayout {
 public:
  explicit ScratchLayout(Code& code) : code_(code) {}

  /// `matrix` gets its address from `allocate`, and must not move until then.
  void add(Matrix& matrix, Type type, const Vector& rows, const Vector& stride);
  /// As `add`, with a gap after each row. That spreads a column over all the sets of the cache.
  void addWithGaps(Matrix& matrix, Type type, const Vector& rows, const Vector& columns);
  void allocate();

 private:
  Code& code_;
  llvm::SmallVector<std::pair<Matrix*, Vector>, 16> matrices_and_bytes_;
};

inline Vector divideUp(const Vector& count, int divisor) {
  return (count + (divisor - 1)) / divisor;
}
inline Vector roundUp(const Vector& count, int multiple) {
  return divideUp(count, multiple) * multiple;
}

/// A loop from `first` to `end` - 1, which may have no steps.
void forRange(const Vector& first, const Vector& end, Code::Body body);

/// Transposes the first `rows` rows of `from`, which must fill whole runs of 16 bytes in `to`. The
/// number of columns is rounded up to whole runs of 16 bytes.
void transposeRows(const Matrix& from, int rows, const Vector& columns, const Matrix& to);

}  // namespace fusewright::cpu
