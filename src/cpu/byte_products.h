// Products of unsigned by signed bytes on x86 CPUs that have AVX2 but no VNNI.
//
// oneDNN's kernels for those chips saturate, and running them twice to avoid that is slower than a
// product of floats.
#pragma once

#include "device/product.h"

namespace fusewright::cpu {

/// It exists only in a build for x86-64.
std::unique_ptr<LoadedProduct> loadByteProduct(const Product& product);

}  // namespace fusewright::cpu
