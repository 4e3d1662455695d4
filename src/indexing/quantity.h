// An integer that remembers whether it may change from call to call.
#pragma once

#include <cstdint>

#include "support/checked_math.h"

namespace fusewright {

/// The compiler reasons about the concrete numbers of one call, so each conclusion is exact and
/// needs no guard. `dynamic` only says how to spell the number: as a kernel parameter rather than
/// a literal. Calls whose kernels then read the same share one binary.
struct Quantity {
  int64_t value = 0;
  bool dynamic = false;

  // 0, 1 and -1 change the form of an expression, so they are never parameters.
  Quantity(int64_t value = 0, bool dynamic = false)  // NOLINT(google-explicit-constructor)
      : value(value), dynamic(dynamic && (value > 1 || value < -1)) {}

  friend bool operator==(Quantity a, Quantity b) { return a.value == b.value; }
  friend Quantity operator+(Quantity a, Quantity b) {
    return {checkedAdd(a.value, b.value), a.dynamic || b.dynamic};
  }
  friend Quantity operator*(Quantity a, Quantity b) {
    return {checkedMul(a.value, b.value), a.dynamic || b.dynamic};
  }
  friend Quantity operator-(Quantity a, Quantity b) { return a + b * -1; }
  /// Rounds toward minus infinity.
  friend Quantity operator/(Quantity a, Quantity b) {
    return {floorDiv(a.value, b.value), a.dynamic || b.dynamic};
  }
};

inline Quantity ceilDiv(Quantity a, Quantity b) {
  return (a + b - 1) / b;
}

}  // namespace fusewright
