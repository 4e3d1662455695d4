// Arithmetic on sizes, which reports overflow as the user's error.
#pragma once

#include <cstdint>

#include "support/error.h"

namespace fusewright {

inline int64_t checkedAdd(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum))
    throwUserError("a size overflows: {} + {} does not fit in 64 bits", a, b);
  return sum;
}

inline int64_t checkedMul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product))
    throwUserError("a size overflows: {} * {} does not fit in 64 bits", a, b);
  return product;
}

/// a / b, rounded toward minus infinity.
inline int64_t floorDiv(int64_t a, int64_t b) {
  const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  return a / b - (rounded_up ? 1 : 0);
}

/// a / b, rounded up. It needs a >= 0 and b > 0.
inline int64_t ceilDiv(int64_t a, int64_t b) {
  return a / b + (a % b != 0 ? 1 : 0);
}

}  // namespace fusewright
