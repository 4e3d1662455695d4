// Which casts to a narrow float change no value.
#pragma once

#include "support/dtype.h"

namespace fusewright {

/// Whether the narrow float `to` has every value of `from`.
inline bool hasAllValuesOf(DType to, DType from) {
  if (bitsOf(to) != 16 || bitsOf(from) > 8) return to == from;
  return to == DType::BF16 || from != DType::F8E8M0;
}

}  // namespace fusewright
