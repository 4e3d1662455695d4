// NVIDIA's libraries, which are opened at run time.
#pragma once

#include "cuda/cuda_device.h"
#include "device/product.h"

namespace fusewright {

/// Where a toolkit's library may be: on the loader's path, or in the toolkit of the build.
std::vector<std::string> toolkitPaths(const std::string& file);

// These throw DeviceError if the build found no header for their library.
std::unique_ptr<LoadedProduct> loadWithCublas(CudaDevice& device, const Product& product);
std::unique_ptr<LoadedProduct> loadWithCudnn(CudaDevice& device, const Product& product);

}  // namespace fusewright
