// Dtypes as vectors, and conversions between them.
#pragma once

#include "cpu/code.h"
#include "fusewright/dtype.h"

namespace fusewright::cpu {

/// Narrow floats and complex numbers are held as their bits, and a bool as one bit.
Type registerType(DType dtype);
/// A bool has a byte there. So has a packed element, once it is unpacked.
Type memoryType(DType dtype);

Vector literal(Code& code, const Scalar& value, DType dtype);

struct Cast {
  DType from;
  DType to;
  /// As in Operation.
  bool saturates = false;
  /// Nothing widens the result again.
  bool is_stored = false;
  /// The operand is a bf16 already, in an f32.
  bool holds_bf16 = false;
};
Vector cast(const Vector& x, const Cast& how);

}  // namespace fusewright::cpu
