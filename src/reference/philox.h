// The Philox4x32-10 generator, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
#pragma once

#include <array>
#include <cstdint>

#include "fusewright/tensor.h"

namespace fusewright {

using PhiloxBlock = std::array<uint32_t, 4>;

PhiloxBlock philox(PhiloxBlock counter, std::array<uint32_t, 2> key);

/// Fills a dense row-major tensor as NodeKind::RandomBits describes.
void evaluateRandomBits(RandomState random, int stream, const Tensor& result);

}  // namespace fusewright
