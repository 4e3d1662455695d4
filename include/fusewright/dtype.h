// Element types and host scalars.
#pragma once

#include <complex>
#include <cstdint>
#include <string_view>
#include <variant>

#include "fusewright/error.h"

namespace fusewright {

/// F8E4M3 is the variant without infinities, which PyTorch calls float8_e4m3fn.
enum class DType : uint8_t {
  Bool,
  I8,
  U8,
  I16,
  I32,
  I64,
  F16,
  BF16,
  F32,
  F64,
  C64,
  C128,
  F8E4M3,
  F8E5M2,
  /// A power of two, the scale of a block.
  F8E8M0,
  // These are packed in a tensor, with the first in the lowest bits. Strides still count elements.
  F4E2M1,
  F6E2M3,
  F6E3M2,
  I4,
  U4,
};

/// The name in a .fuse file, such as "bf16".
FUSEWRIGHT_API std::string_view dtypeName(DType dtype);

/// A number on the host.
using Scalar = std::variant<bool, int64_t, double, std::complex<double>>;

}  // namespace fusewright
