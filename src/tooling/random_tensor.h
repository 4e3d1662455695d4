// Seeded inputs, for calls that do not give their own.
#pragma once

#include <random>

#include "fusewright/tensor.h"
#include "llvm/ADT/STLFunctionalExtras.h"

namespace fusewright {

/// Standard normal numbers, fair bools, or integers in [0, `integer_limit`).
Scalar randomScalar(DType dtype, int64_t integer_limit, std::mt19937_64& random);

/// Fills a dense CPU tensor with values from `draw`. Past a million, it picks among those drawn.
void fillTensor(const Tensor& tensor, std::mt19937_64& random, llvm::function_ref<Scalar()> draw);

}  // namespace fusewright
