// Convolutions of bytes with one filter for each channel, on x86 CPUs with AVX2. As a batch of
// matmuls, those would use only one column of each panel.
#pragma once

#include "device/product.h"

namespace fusewright::cpu {

/// Whether the convolution is depthwise, with enough channels to fill a panel.
bool isWideDepthwise(const Product& convolution);

/// It exists only in a build for x86-64.
std::unique_ptr<LoadedProduct> loadDepthwiseBytes(const Product& convolution);

}  // namespace fusewright::cpu
