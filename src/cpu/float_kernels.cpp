// The panels come from main memory, and the two kinds of block hide that in different ways.
//
// - Many rows use a panel once for each tile. Meanwhile the tiles prefetch the next panel.
// - Up to three rows wait for memory whatever they do. One core reads several distant streams
//   faster than one, so such a block takes several panels at once.
#include "cpu/float_kernels.h"

#ifdef __x86_64__

#include <immintrin.h>

#include <algorithm>

#include "cpu/panel_tiles.h"

namespace fusewright::cpu {
namespace {

// A long sum is added up in runs of this many terms, which keeps its rounding errors small.
constexpr int64_t summation_run = 512;

/// The memory that a tile prefetches, and the bytes that it moves on by for each term.
struct NextPanel {
  uintptr_t address = 0;
  uintptr_t step = 0;
};

/// The sums of so many rows for one panel.
template <int Rows>
struct FloatTile {
  __m256 sums[Rows][2] = {};

  [[gnu::target("avx2,fma"), gnu::always_inline]] void addTerm(const float* a, int64_t stride,
                                                               const float* b) {
    const __m256 left = _mm256_loadu_ps(b);
    const __m256 right = _mm256_loadu_ps(b + 8);
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const __m256 term = _mm256_set1_ps(a[row * stride]);
      sums[row][0] = _mm256_fmadd_ps(term, left, sums[row][0]);
      sums[row][1] = _mm256_fmadd_ps(term, right, sums[row][1]);
    }
  }

  /// Stores the first `columns` columns, added to those of `addend`. That has the sums of the runs
  /// before, or the bias with a stride of 0.
  [[gnu::target("avx2,fma"), gnu::always_inline]] void store(float* to, int64_t stride,
                                                             int64_t columns, const float* addend,
                                                             int64_t addend_stride) const {
    if (columns >= panel_columns) {
#pragma GCC unroll 12
      for (int vector = 0; vector < 2 * Rows; ++vector) {
        const int64_t row = vector / 2;
        const int64_t half = vector % 2;
        _mm256_storeu_ps(
            to + row * stride + 8 * half,
            sums[row][half] + _mm256_loadu_ps(addend + row * addend_stride + 8 * half));
      }
      return;
    }
#pragma GCC unroll 12
    for (int vector = 0; vector < 2 * Rows; ++vector) {
      const int64_t row = vector / 2;
      const int64_t half = vector % 2;
      if (columns <= 8 * half) continue;
      const __m256i mask = firstLanes(columns - 8 * half);
      _mm256_maskstore_ps(
          to + row * stride + 8 * half, mask,
          sums[row][half] + _mm256_maskload_ps(addend + row * addend_stride + 8 * half, mask));
    }
  }
};

/// Multiplies the rows from `first_row` up to `end_row`, in tiles of `Rows`, by `Streams` panels
/// that are `panel_step` panels apart. Returns how far it has prefetched.
template <int Rows, int Streams = 1>
[[gnu::target("avx2,fma")]] NextPanel multiplyFloatTiles(const FloatBlock& given, int64_t first_row,
                                                         int64_t end_row, int64_t first_panel,
                                                         int64_t panel_step, NextPanel next) {
  static constexpr float no_bias[panel_columns] = {};
  // The stores could change the original, for all that the compiler knows.
  const FloatBlock block = given;
  const int64_t stream_stride = panel_step * block.depth * panel_columns;
  for (int64_t row = first_row; row < end_row; row += Rows) {
    const float* a = block.rows + row * block.row_stride;
    const float* b = block.panels + first_panel * block.depth * panel_columns;
    for (int64_t first = 0; first < block.depth; first += summation_run) {
      FloatTile<Rows> tiles[Streams];
      const float* const end = a + std::min(summation_run, block.depth - first);
#pragma GCC unroll 2
      for (; a != end; ++a, b += panel_columns, next.address += next.step) {
        if (Streams == 1) __builtin_prefetch(reinterpret_cast<const void*>(next.address), 0, 2);
#pragma GCC unroll 4
        for (int stream = 0; stream < Streams; ++stream)
          tiles[stream].addTerm(a, block.row_stride, b + stream * stream_stride);
      }
#pragma GCC unroll 4
      for (int stream = 0; stream < Streams; ++stream) {
        const int64_t column = (first_panel + stream * panel_step) * panel_columns;
        float* to = block.sums + row * block.sums_stride + column;
        const float* bias = block.bias != nullptr ? block.bias + column : no_bias;
        tiles[stream].store(to, block.sums_stride, block.columns - column, first == 0 ? bias : to,
                            first == 0 ? 0 : block.sums_stride);
      }
    }
  }
  return next;
}

/// Returns how many of the first panels it has multiplied.
template <int Rows, int Streams>
int64_t multiplyInStreams(const FloatBlock& block, int64_t panels) {
  const int64_t per_stream = panels / Streams;
  for (int64_t panel = 0; panel < per_stream; ++panel)
    multiplyFloatTiles<Rows, Streams>(block, 0, Rows, panel, per_stream, {});
  return per_stream * Streams;
}

void multiplyByFloatPanel(const FloatBlock& block, int64_t panel) {
  static constexpr decltype(&multiplyFloatTiles<1>) by_rows[float_tile_rows] = {
      multiplyFloatTiles<1>, multiplyFloatTiles<2>, multiplyFloatTiles<3>,
      multiplyFloatTiles<4>, multiplyFloatTiles<5>, multiplyFloatTiles<6>};
  const int64_t tiles = (block.row_count + float_tile_rows - 1) / float_tile_rows;
  // A prefetch past the last panel does no harm.
  NextPanel next{
      reinterpret_cast<uintptr_t>(block.panels + (panel + 1) * block.depth * panel_columns),
      (panel_columns * sizeof(float) + tiles - 1) / tiles};
  const bool are_all_whole = block.row_count % float_tile_rows == 0;
  int64_t row = (are_all_whole ? tiles : std::max<int64_t>(tiles - 2, 0)) * float_tile_rows;
  next = multiplyFloatTiles<float_tile_rows>(block, 0, row, panel, 0, next);
  while (row < block.row_count) {
    const int64_t count = nextTileRows(block.row_count - row, float_tile_rows);
    next = by_rows[count - 1](block, row, row + count, panel, 0, next);
    row += count;
  }
}

}  // namespace

void multiplyFloats(const FloatBlock& block) {
  const int64_t panels = (block.columns + panel_columns - 1) / panel_columns;
  int64_t panel = 0;
  if (block.row_count == 1) panel = multiplyInStreams<1, 4>(block, panels);
  if (block.row_count == 2) panel = multiplyInStreams<2, 2>(block, panels);
  if (block.row_count == 3) panel = multiplyInStreams<3, 2>(block, panels);
  for (; panel < panels; ++panel) multiplyByFloatPanel(block, panel);
}

}  // namespace fusewright::cpu

#endif
