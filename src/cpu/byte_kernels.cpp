#include "cpu/byte_kernels.h"

#ifdef __x86_64__

#include <immintrin.h>

#include <algorithm>
#include <cstring>

namespace fusewright::cpu {
namespace {

[[gnu::target("avx2")]] __m128i loadSixteenBytes(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}

[[gnu::target("avx2")]] void storeVector(void* to, __m256i vector) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), vector);
}

/// Adds to each of the 8 sums the two products of its pair in `a` and its pair in `b`.
[[gnu::target("avx2")]] __m256i addPairProducts(__m256i sums, __m256i a, __m256i b) {
  return _mm256_add_epi32(sums, _mm256_madd_epi16(a, b));
}

template <int Rows>
[[gnu::target("avx2")]] void multiplyTile(const int16_t* rows, int64_t depth, const int8_t* panel,
                                          int32_t* sums, int64_t sums_stride) {
  __m256i left[Rows] = {};
  __m256i right[Rows] = {};
  // Unrolling this loop makes the compiler spill the sums.
#pragma GCC unroll 1
  for (int64_t k = 0; k < depth; k += 2, panel += 2 * byte_panel_columns) {
    const __m256i left_columns = _mm256_cvtepi8_epi16(loadSixteenBytes(panel));
    const __m256i right_columns = _mm256_cvtepi8_epi16(loadSixteenBytes(panel + 16));
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      int32_t pair = 0;
      std::memcpy(&pair, rows + row * depth + k, sizeof pair);
      left[row] = addPairProducts(left[row], _mm256_set1_epi32(pair), left_columns);
      right[row] = addPairProducts(right[row], _mm256_set1_epi32(pair), right_columns);
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
    storeVector(sums + row * sums_stride, left[row]);
    storeVector(sums + row * sums_stride + 8, right[row]);
  }
}

[[gnu::target("avx2")]] void widenWithAvx2(const uint8_t* from, int64_t count, int16_t* to) {
  // The last step overlaps the one before it.
  if (count >= 16) {
    for (int64_t next = 0; next < count; next += 16) {
      const int64_t first = std::min(next, count - 16);
      storeVector(to + first, _mm256_cvtepu8_epi16(loadSixteenBytes(from + first)));
    }
  } else if (count >= 8) {
    for (const int64_t first : {int64_t{0}, count - 8})
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to + first),
                       _mm_cvtepu8_epi16(_mm_loadu_si64(from + first)));
  } else {
    std::copy_n(from, count, to);
  }
}

[[gnu::target("avx2")]] void sumTapsWithAvx2(const uint8_t* const* taps, int64_t tap_count,
                                             int64_t channels, const int16_t* panels,
                                             int32_t* sums) {
  // With the same 16 bytes in both halves of a vector, this shuffle widens them. It is faster than
  // vpmovzxbw, which moves data between the halves. An index with its sign bit set gives 0.
  const __m256i widening =
      _mm256_or_si256(_mm256_setr_epi16(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15),
                      _mm256_set1_epi16(INT16_MIN));
  const auto* weights = reinterpret_cast<const __m256i*>(panels);
  for (int64_t next = 0; next < channels; next += byte_panel_columns) {
    const int64_t first = std::min(next, channels - byte_panel_columns);
    __m256i left = {};
    __m256i right = {};
    for (int64_t tap = 0; tap < tap_count; tap += 2, weights += 2) {
      const __m256i even = _mm256_broadcastsi128_si256(loadSixteenBytes(taps[tap] + first));
      const __m256i odd = _mm256_broadcastsi128_si256(loadSixteenBytes(taps[tap + 1] + first));
      left = addPairProducts(left, _mm256_shuffle_epi8(_mm256_unpacklo_epi8(even, odd), widening),
                             _mm256_loadu_si256(weights));
      right = addPairProducts(right, _mm256_shuffle_epi8(_mm256_unpackhi_epi8(even, odd), widening),
                              _mm256_loadu_si256(weights + 1));
    }
    storeVector(sums + first, left);
    storeVector(sums + first + 8, right);
  }
}

}  // namespace

void widenBytes(const uint8_t* from, int64_t count, int16_t* to) {
  widenWithAvx2(from, count, to);
}

void multiplyByPanel(const int16_t* rows, int64_t row_count, int64_t depth, const int8_t* panel,
                     int32_t* sums, int64_t sums_stride) {
  static constexpr decltype(&multiplyTile<1>) tiles[byte_tile_rows] = {
      multiplyTile<1>, multiplyTile<2>, multiplyTile<3>,
      multiplyTile<4>, multiplyTile<5>, multiplyTile<6>};
  for (int64_t row = 0; row < row_count; row += byte_tile_rows) {
    const int64_t count = std::min<int64_t>(byte_tile_rows, row_count - row);
    tiles[count - 1](rows + row * depth, depth, panel, sums + row * sums_stride, sums_stride);
  }
}

void sumTaps(const uint8_t* const* taps, int64_t tap_count, int64_t channels, const int16_t* panels,
             int32_t* sums) {
  sumTapsWithAvx2(taps, tap_count, channels, panels, sums);
}

}  // namespace fusewright::cpu

#endif
