// Products of quantized tensors, for the builder of builder.h. docs/ops.md describes them.
//
// Each operand is i8 or u8, and its zero point has the same dtype. The result is the exact product
// of the operands minus their zero points, in i32.
#pragma once

#include <vector>

#include "fusewright/builder.h"

namespace fusewright {

/// `a_zero` may vary with the rows of a, and `b_zero` with the columns of b. Each broadcasts to its
/// operand.
FUSEWRIGHT_API Value integerMatmul(const Value& a, const Value& b, const OptionalValue& a_zero = {},
                                   const OptionalValue& b_zero = {});

/// `x_zero` is one number, which is also what the padding holds. `weight_zero` is one number, or
/// has one for each filter. The other arguments are those of `convolution`.
FUSEWRIGHT_API Value integerConvolution(const Value& x, const Value& weight,
                                        const OptionalValue& x_zero = {},
                                        const OptionalValue& weight_zero = {},
                                        const std::vector<int>& stride = {1},
                                        const std::vector<int>& padding = {0},
                                        const std::vector<int>& dilation = {1}, int groups = 1);

}  // namespace fusewright
