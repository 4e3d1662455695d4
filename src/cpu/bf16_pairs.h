// Arithmetic on 32-bit words that hold two bf16s, with the first in the lower half.
#pragma once

#include "cpu/code.h"

namespace fusewright::cpu {

/// Rounds two vectors of f32 to the nearest bf16s, with ties away from zero, and pairs them lane by
/// lane. A NaN stays one if its lower half is zero, and may otherwise become a zero.
Vector roundToPairs(const Vector& first, const Vector& second);

/// Adds the dot product of two pairs to each lane of `sum`, as AVX512-BF16's vdpbf16ps does. That
/// treats denormal inputs and results as zero. On other chips the instruction is emulated. The
/// lanes must be a multiple of 16, and `b` may be a scalar.
Vector addDotOfPairs(const Vector& sum, const Vector& a, const Vector& b);

}  // namespace fusewright::cpu
