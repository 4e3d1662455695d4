// Stands in for cuBLASLt and cuDNN.
#pragma once

#include "device/product.h"

namespace fusewright::emulator {

/// It reads its operands as those do, and so gives wrong results for a layout that they cannot
/// take.
std::unique_ptr<LoadedProduct> emulateProduct(const Product& product);

}  // namespace fusewright::emulator
