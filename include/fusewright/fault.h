// The ways in which a call can fail because of the values in its tensors.
#pragma once

#include <cstdint>

namespace fusewright {

/// Says which exception of error.h a failed check throws.
enum class Fault : uint8_t {
  Value,         ///< UserError.
  Index,         ///< IndexError.
  ZeroDivision,  ///< ZeroDivisionError.
};

}  // namespace fusewright
