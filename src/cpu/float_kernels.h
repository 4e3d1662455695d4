// The inner loops of matmuls of f32, for x86 CPUs with AVX2.
#pragma once

#include <cstdint>

namespace fusewright::cpu {

/// A tile of 6 x 16 sums takes 12 of the 16 vector registers.
constexpr int float_tile_rows = 6;

/// A block of rows times a range of panels, whose words are single floats. Strides count floats.
struct FloatBlock {
  const float* rows = nullptr;
  int64_t row_count = 0;
  int64_t row_stride = 0;
  int64_t depth = 0;
  const float* panels = nullptr;
  /// Only the last panel may have fewer than 16 of these.
  int64_t columns = 0;
  /// It may be null.
  const float* bias = nullptr;
  float* sums = nullptr;
  int64_t sums_stride = 0;
};

/// A sum is added up in the same order whatever the size of the block.
void multiplyFloats(const FloatBlock& block);

}  // namespace fusewright::cpu
