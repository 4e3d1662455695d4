// Convolutions by 3 x 3 filters on x86 CPUs, with 4/9 of the definition's multiplications.
//
// oneDNN's direct kernels already keep the multipliers busy, so only fewer multiplications can be
// faster. winograd_kernels.cpp has the algebra.
#pragma once

#include "device/product.h"

namespace fusewright::cpu {

/// For the products that chooseCpuLibrary gives to it. It exists only in a build for x86-64.
std::unique_ptr<LoadedProduct> loadWinograd(const Product& product);

}  // namespace fusewright::cpu
