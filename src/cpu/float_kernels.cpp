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

/// Stores 8 sums from the column `column` on, or adds them to those of the runs before.
[[gnu::target("avx2,fma"), gnu::always_inline]] inline void addRun(const FloatBlock& block,
                                                                   int64_t row, int64_t column,
                                                                   bool is_first, __m256 sums) {
  float* to = block.sums + row * block.sums_stride + column;
  const float* before = !is_first ? to : block.bias != nullptr ? block.bias + column : nullptr;
  if (column + 8 <= block.columns)
    return _mm256_storeu_ps(to, before != nullptr ? sums + _mm256_loadu_ps(before) : sums);
  if (column >= block.columns) return;
  const __m256i mask = firstLanes(block.columns - column);
  _mm256_maskstore_ps(to, mask, before != nullptr ? sums + _mm256_maskload_ps(before, mask) : sums);
}

/// Multiplies `Rows` rows by `Streams` panels, which are `panel_step` panels apart.
template <int Rows, int Streams = 1>
[[gnu::target("avx2,fma")]] void multiplyFloatTile(const FloatBlock& given, int64_t first_row,
                                                   int64_t first_panel, int64_t panel_step,
                                                   NextPanel next) {
  // The stores could change the original, for all that the compiler knows.
  const FloatBlock block = given;
  const float* rows = block.rows + first_row * block.row_stride;
  const float* panel = block.panels + first_panel * block.depth * panel_columns;
  const int64_t stream_stride = panel_step * block.depth * panel_columns;
  for (int64_t first = 0; first < block.depth; first += summation_run) {
    __m256 sums[Streams][Rows][2] = {};
    const int64_t end = std::min(first + summation_run, block.depth);
#pragma GCC unroll 2
    for (int64_t k = first; k < end; ++k, panel += panel_columns, next.address += next.step) {
      if (Streams == 1) __builtin_prefetch(reinterpret_cast<const void*>(next.address), 0, 2);
#pragma GCC unroll 4
      for (int stream = 0; stream < Streams; ++stream) {
        const __m256 left = _mm256_loadu_ps(panel + stream * stream_stride);
        const __m256 right = _mm256_loadu_ps(panel + stream * stream_stride + 8);
#pragma GCC unroll 6
        for (int row = 0; row < Rows; ++row) {
          const __m256 term = _mm256_set1_ps(rows[row * block.row_stride + k]);
          sums[stream][row][0] = _mm256_fmadd_ps(term, left, sums[stream][row][0]);
          sums[stream][row][1] = _mm256_fmadd_ps(term, right, sums[stream][row][1]);
        }
      }
    }
#pragma GCC unroll 4
    for (int stream = 0; stream < Streams; ++stream) {
      const int64_t column = (first_panel + stream * panel_step) * panel_columns;
#pragma GCC unroll 6
      for (int row = 0; row < Rows; ++row) {
        addRun(block, first_row + row, column, first == 0, sums[stream][row][0]);
        addRun(block, first_row + row, column + 8, first == 0, sums[stream][row][1]);
      }
    }
  }
}

/// Returns how many of the first panels it has multiplied.
template <int Rows, int Streams>
int64_t multiplyInStreams(const FloatBlock& block, int64_t panels) {
  const int64_t per_stream = panels / Streams;
  for (int64_t panel = 0; panel < per_stream; ++panel)
    multiplyFloatTile<Rows, Streams>(block, 0, panel, per_stream, {});
  return per_stream * Streams;
}

void multiplyByFloatPanel(const FloatBlock& block, int64_t panel) {
  static constexpr decltype(&multiplyFloatTile<1>) by_rows[float_tile_rows] = {
      multiplyFloatTile<1>, multiplyFloatTile<2>, multiplyFloatTile<3>,
      multiplyFloatTile<4>, multiplyFloatTile<5>, multiplyFloatTile<6>};
  const uintptr_t tiles = (block.row_count + float_tile_rows - 1) / float_tile_rows;
  // A prefetch past the last panel does no harm.
  NextPanel next{
      reinterpret_cast<uintptr_t>(block.panels + (panel + 1) * block.depth * panel_columns),
      (panel_columns * sizeof(float) + tiles - 1) / tiles};
  for (int64_t row = 0, count = 0; row < block.row_count; row += count) {
    count = nextTileRows(block.row_count - row, float_tile_rows);
    by_rows[count - 1](block, row, panel, 0, next);
    next.address += block.depth * next.step;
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
