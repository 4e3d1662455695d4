// Philox4x32-10, with the counters that docs/numbers.md describes.
#pragma once

#include "cpu/indices.h"

namespace fusewright::cpu {

struct RandomSource {
  Vector seed;
  Vector offset;
};
RandomSource loadRandomSource(Code& code, const Indices& indices);

Vector randomBits(const RandomSource& source, const Indices& indices, const Operation& random);

}  // namespace fusewright::cpu
