// What each primitive op does to single numbers. docs/numbers.md states these rules.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "ir/op_table.h"

namespace fusewright {

/// Applies the op to integers of `bits` bits, which are passed as i64. The caller narrows the
/// result, which makes it wrap.
int64_t applyToIntegers(Op op, int64_t a, int64_t b, int bits);

/// Applies the op to floats. Operands past the op's arity are ignored.
float applyToReals(Op op, float a, float b, float c);
double applyToReals(Op op, double a, double b, double c);

/// The op `maximum`: NaN wins, and +0 is above -0.
template <class T>
T maximumOf(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(a)) return a;
    if (a == b) return std::signbit(a) ? b : a;
  }
  return a > b ? a : b;
}

template <class T>
T minimumOf(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(a)) return a;
    if (a == b) return std::signbit(a) ? a : b;
  }
  return a < b ? a : b;
}

// Signed overflow is undefined in C++, while unsigned arithmetic wraps.

inline int64_t wrappingAdd(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

inline int64_t wrappingMul(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

}  // namespace fusewright
