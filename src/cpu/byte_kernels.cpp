#include "cpu/byte_kernels.h"

#ifdef __x86_64__

#include <immintrin.h>

#include <algorithm>
#include <cstring>

#include "cpu/panel_tiles.h"

namespace fusewright::cpu {
namespace {

constexpr int64_t step_bytes = int64_t{byte_step_terms} * panel_columns;

/// Stores at most `count` of the 8 sums.
[[gnu::target("avx2")]] void storeFirst(int32_t* to, __m256i sums, int64_t count) {
  if (count >= 8) return storeVector(to, sums);
  if (count > 0) _mm256_maskstore_epi32(to, firstLanes(count), sums);
}

[[gnu::target("avx2")]] __m256i broadcastWord(const uint8_t* from) {
  int32_t word = 0;
  std::memcpy(&word, from, sizeof word);
  return _mm256_set1_epi32(word);
}

/// Adds to each of the 8 sums the two products of its pair in `a` and its pair in `b`.
[[gnu::target("avx2")]] __m256i addPairProducts(__m256i sums, __m256i a, __m256i b) {
  return _mm256_add_epi32(sums, _mm256_madd_epi16(a, b));
}

[[gnu::target("avx2")]] bool isSmallStep(const int8_t* step) {
  const __m256i ones = _mm256_set1_epi8(1);
  const __m256i left = _mm256_abs_epi16(_mm256_maddubs_epi16(ones, loadVector(step)));
  const __m256i right = _mm256_abs_epi16(_mm256_maddubs_epi16(ones, loadVector(step + 32)));
  const __m256i limit = _mm256_set1_epi16(INT16_MAX / UINT8_MAX);
  return _mm256_movemask_epi8(_mm256_cmpgt_epi16(_mm256_max_epi16(left, right), limit)) == 0;
}

/// The sums of so many rows, for the left and the right 8 columns of a panel.
template <int Rows>
struct ByteTile {
  __m256i sums[2][Rows] = {};

  [[gnu::target("avx2"), gnu::always_inline]] void addSmallStep(const uint8_t* a, int64_t stride,
                                                                const int8_t* b) {
    const __m256i columns[2] = {loadVector(b), loadVector(b + 32)};
#pragma GCC unroll 4
    for (int row = 0; row < Rows; ++row) {
      const __m256i terms = broadcastWord(a + row * stride);
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half)
        sums[half][row] = addPairProducts(
            sums[half][row], _mm256_maddubs_epi16(terms, columns[half]), _mm256_set1_epi16(1));
    }
  }

  [[gnu::target("avx2"), gnu::always_inline]] void addLargeStep(const uint8_t* a, int64_t stride,
                                                                const int8_t* b) {
    const __m256i columns[2] = {loadVector(b), loadVector(b + 32)};
    const __m256i even_columns[2] = {_mm256_srai_epi16(_mm256_slli_epi16(columns[0], 8), 8),
                                     _mm256_srai_epi16(_mm256_slli_epi16(columns[1], 8), 8)};
    const __m256i odd_columns[2] = {_mm256_srai_epi16(columns[0], 8),
                                    _mm256_srai_epi16(columns[1], 8)};
#pragma GCC unroll 4
    for (int row = 0; row < Rows; ++row) {
      const __m256i terms = broadcastWord(a + row * stride);
      const __m256i even = _mm256_and_si256(terms, _mm256_set1_epi16(UINT8_MAX));
      const __m256i odd = _mm256_srli_epi16(terms, 8);
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half) {
        sums[half][row] = addPairProducts(sums[half][row], even, even_columns[half]);
        sums[half][row] = addPairProducts(sums[half][row], odd, odd_columns[half]);
      }
    }
  }
};

/// The count of rows is a multiple of `Rows`.
template <int Rows>
[[gnu::target("avx2")]] void multiplyTiles(ByteRows rows, BytePanel panel, int64_t columns,
                                           int32_t* sums, int64_t sums_stride) {
  const int32_t* const large_steps = panel.order + 1 + panel.order[0];
  const int32_t* const end = panel.order + 1 + panel.steps;
  for (int64_t first = 0; first < rows.count; first += Rows) {
    const uint8_t* a = rows.first + first * rows.stride;
    ByteTile<Rows> tile;
    // Unrolling these loops makes the compiler spill the sums.
#pragma GCC unroll 1
    for (const int32_t* step = panel.order + 1; step != large_steps; ++step)
      tile.addSmallStep(a + int64_t{*step} * byte_step_terms, rows.stride,
                        panel.elements + *step * step_bytes);
#pragma GCC unroll 1
    for (const int32_t* step = large_steps; step != end; ++step)
      tile.addLargeStep(a + int64_t{*step} * byte_step_terms, rows.stride,
                        panel.elements + *step * step_bytes);
#pragma GCC unroll 4
    for (int row = 0; row < Rows; ++row) {
      int32_t* to = sums + (first + row) * sums_stride;
      storeFirst(to, tile.sums[0][row], columns);
      storeFirst(to + 8, tile.sums[1][row], columns - 8);
    }
  }
}

/// Copies in pieces of a fixed size, of which the last overlaps the one before it.
template <int64_t PieceBytes>
[[gnu::target("avx2")]] void copyInPieces(ByteRows rows, int64_t length, uint8_t* to,
                                          int64_t to_stride) {
  const int64_t last = length - PieceBytes;
  const uint8_t* from = rows.first;
  for (int64_t row = 0; row < rows.count; ++row) {
#pragma GCC unroll 1
    for (int64_t next = 0; next < length; next += PieceBytes) {
      const int64_t first = std::min(next, last);
      std::memcpy(to + row * to_stride + first, from + row * rows.stride + first, PieceBytes);
    }
  }
}

/// With a constant `TapCount`, the weights and the taps stay in registers. 0 stands for any count.
template <int TapCount>
[[gnu::target("avx2")]] void sumTapsOfPanel(DepthwiseRun run, int64_t first_channel,
                                            const int16_t* __restrict panel,
                                            int32_t* __restrict sums) {
  // With the same 16 bytes in both halves of a vector, this shuffle widens them. It is faster than
  // vpmovzxbw, which moves data between the halves. An index with its sign bit set gives 0.
  const __m256i widening =
      _mm256_or_si256(_mm256_setr_epi16(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15),
                      _mm256_set1_epi16(INT16_MIN));
  const int64_t tap_count = TapCount != 0 ? TapCount : run.tap_count;
  for (int64_t position = 0; position < run.positions; ++position) {
    const int64_t offset = position * run.step + first_channel;
    __m256i left = {};
    __m256i right = {};
#pragma GCC unroll 5
    for (int64_t tap = 0; tap < tap_count; tap += 2) {
      const __m256i even = _mm256_broadcastsi128_si256(
          _mm_loadu_si128(reinterpret_cast<const __m128i*>(run.taps[tap] + offset)));
      const __m256i odd = _mm256_broadcastsi128_si256(
          _mm_loadu_si128(reinterpret_cast<const __m128i*>(run.taps[tap + 1] + offset)));
      left = addPairProducts(left, _mm256_shuffle_epi8(_mm256_unpacklo_epi8(even, odd), widening),
                             loadVector(panel + tap * panel_columns));
      right = addPairProducts(right, _mm256_shuffle_epi8(_mm256_unpackhi_epi8(even, odd), widening),
                              loadVector(panel + (tap + 1) * panel_columns));
    }
    storeVector(sums + position * run.channels, left);
    storeVector(sums + position * run.channels + 8, right);
  }
}

}  // namespace

void copyByteRows(const ByteRows& rows, int64_t length, uint8_t* to, int64_t to_stride) {
  if (length >= 32) return copyInPieces<32>(rows, length, to, to_stride);
  if (length >= 16) return copyInPieces<16>(rows, length, to, to_stride);
  if (length >= 8) return copyInPieces<8>(rows, length, to, to_stride);
  if (length >= 4) return copyInPieces<4>(rows, length, to, to_stride);
  if (length >= 2) return copyInPieces<2>(rows, length, to, to_stride);
  copyInPieces<1>(rows, length, to, to_stride);
}

void orderSteps(const int8_t* panel, int64_t steps, int32_t* order) {
  int32_t* small = order + 1;
  int32_t* large = small + steps;
  for (int32_t step = 0; step < steps; ++step) {
    if (isSmallStep(panel + step * step_bytes))
      *small++ = step;
    else
      *--large = step;
  }
  std::reverse(large, order + 1 + steps);
  order[0] = static_cast<int32_t>(small - (order + 1));
}

void multiplyByPanel(const ByteRows& rows, const BytePanel& panel, int64_t columns, int32_t* sums,
                     int64_t sums_stride) {
  static constexpr decltype(&multiplyTiles<1>) by_rest[byte_tile_rows - 1] = {
      multiplyTiles<1>, multiplyTiles<2>, multiplyTiles<3>};
  const int64_t rest = rows.count % byte_tile_rows;
  const int64_t whole = rows.count - rest;
  multiplyTiles<byte_tile_rows>({rows.first, whole, rows.stride}, panel, columns, sums,
                                sums_stride);
  if (rest == 0) return;
  by_rest[rest - 1]({rows.first + whole * rows.stride, rest, rows.stride}, panel, columns,
                    sums + whole * sums_stride, sums_stride);
}

void sumTaps(const DepthwiseRun& run, const int16_t* panels, int32_t* sums) {
  // That is a window of 3 x 3.
  constexpr int usual_taps = 10;
  const auto sum = run.tap_count == usual_taps ? sumTapsOfPanel<usual_taps> : sumTapsOfPanel<0>;
  for (int64_t next = 0; next < run.channels; next += panel_columns) {
    const int64_t first = std::min(next, run.channels - panel_columns);
    sum(run, first, panels + next * run.tap_count, sums + first);
  }
}

}  // namespace fusewright::cpu

#endif
