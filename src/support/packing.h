// Elements smaller than a byte. In a caller's tensor they are packed, with the first in the lowest
// bits. Everywhere else each has a byte of its own.
#pragma once

#include "fusewright/tensor.h"

namespace fusewright {

/// These convert a CPU tensor between the two forms. They give a row-major copy, or the tensor
/// itself if its elements are whole bytes.
Tensor unpacked(const Tensor& tensor);
Tensor packed(const Tensor& tensor);

}  // namespace fusewright
