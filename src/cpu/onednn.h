// Products on the CPU, by oneDNN, which is opened at run time.
#pragma once

#include "device/product.h"

namespace fusewright::cpu {

/// They are of f32, or of bytes.
std::unique_ptr<LoadedProduct> loadWithOneDnn(const Product& product);

/// Its version and file. Throws DeviceError if it is missing.
std::string describeOneDnn();

}  // namespace fusewright::cpu
