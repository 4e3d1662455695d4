// Converts between f32 and the bits of the narrower types, by the rules in docs/numbers.md.
#pragma once

#include "cpu/code.h"
#include "fusewright/dtype.h"

namespace fusewright::cpu {

Vector widen(const Vector& bits, DType dtype);
/// `is_stored` says that the result is only stored, and is never widened again.
Vector narrow(const Vector& x, DType dtype, bool is_stored);

}  // namespace fusewright::cpu
