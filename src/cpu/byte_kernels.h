// The inner loops of products of unsigned by signed bytes, for x86 CPUs with AVX2.
//
// They widen the bytes to 16 bits and use vpmaddwd, which adds two products in 32 bits and so is
// exact. The usual vpmaddubsw adds them in 16 bits, and saturates.
#pragma once

#include <cstdint>

namespace fusewright::cpu {

/// A tile of 6 x 16 sums takes 12 of the 16 vector registers.
constexpr int byte_tile_rows = 6;
constexpr int byte_panel_columns = 16;

/// The place of element [k, column] in a *panel*, which has 16 columns of the second operand. The
/// two terms that one instruction adds lie side by side.
constexpr int64_t placeInPanel(int64_t k, int64_t column) {
  return (k / 2 * byte_panel_columns + column) * 2 + k % 2;
}

void widenBytes(const uint8_t* from, int64_t count, int16_t* to);

/// Multiplies row-major rows by a panel. `depth` is even, and each row of `sums` gets 16 elements.
void multiplyByPanel(const int16_t* rows, int64_t row_count, int64_t depth, const int8_t* panel,
                     int32_t* sums, int64_t sums_stride);

/// One position of a depthwise convolution: sums[c] is the sum over t of taps[t][c] times weight
/// [t, c]. The weights are widened panels of 16 channels, with the taps as their depth. The last
/// panel has the last 16 channels, so it may overlap the one before. `tap_count` is even.
void sumTaps(const uint8_t* const* taps, int64_t tap_count, int64_t channels, const int16_t* panels,
             int32_t* sums);

}  // namespace fusewright::cpu
