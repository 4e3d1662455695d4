// Dtypes as vectors, and conversions between them.
#pragma once

#include "cpu/code.h"
#include "fusewright/dtype.h"

namespace fusewright::cpu {

/// How a value of the dtype is held in a register. Narrow floats and complex numbers are held as
/// their bits, and a bool as one bit.
Type registerType(DType dtype);
/// How a value of the dtype is loaded and stored. A bool takes a byte, and so does a packed element
/// once it is unpacked.
Type memoryType(DType dtype);

Vector literal(Code& code, const Scalar& value, DType dtype);

struct Cast {
  DType from;
  DType to;
  /// Values beyond the largest finite number of `to` become that number.
  bool saturates = false;
  /// The result is only stored, and is never widened again.
  bool is_stored = false;
  /// The operand is an f32 whose value a bf16 holds exactly, so it needs no rounding.
  bool holds_bf16 = false;
};
Vector cast(const Vector& x, const Cast& how);

}  // namespace fusewright::cpu
