// Einstein's summation, for the builder of builder.h. docs/ops.md describes it.
#pragma once

#include <string>
#include <vector>

#include "fusewright/builder.h"

namespace fusewright {

/// NumPy's `einsum`, for operands of one dtype. It multiplies them from left to right, and each sum
/// over two of them is a matmul.
FUSEWRIGHT_API Value einsum(const std::string& equation, const std::vector<Value>& operands);

}  // namespace fusewright
