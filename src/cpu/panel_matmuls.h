// Built-in matmuls, and convolutions that run as matmuls, for x86 CPUs with AVX2.
//
// They take bytes on chips without VNNI, where oneDNN's kernels saturate. They take floats if the
// second operand is a weight: that comes from main memory, and these kernels are made to hide the
// wait for it.
#pragma once

#include "device/product.h"

namespace fusewright::cpu {

/// For the products that chooseCpuLibrary gives to it. It exists only in a build for x86-64.
std::unique_ptr<LoadedProduct> loadPanelMatmul(const Product& product);

}  // namespace fusewright::cpu
