// Along one axis, the two results of the pixels d0..d3 and the taps g0..g2 take four products:
//
//   m0 = (d0 - d2) g0                    m2 = (d2 - d1)(g0 - g1 + g2)
//   m1 = (d1 + d2)(g0 + g1 + g2)         m3 = (d1 - d3) g2
//
//   y0 = m0 + (m1 + m2) / 2              y1 = (m1 - m2) / 2 - m3
//
// Along both axes, a tile takes 16 products where the definition has 36. Each of those 16 *points*
// is summed over the channels, which is a matmul [tiles, channels] by [channels, filters]. With
// integers every step is exact, since m1 + m2 is even. A result depends only on its own window.
//
// A block transforms all its pixels first. Then for each panel of filters, it goes through the
// channels in *chunks*: it transforms a chunk of the panel, and adds to the 16 matmuls. So the
// filters are never held in their transformed form, which would be 16/9 as large.
#include "cpu/winograd_kernels.h"

#ifdef __x86_64__

#include <immintrin.h>

#include <algorithm>
#include <cstring>

#include "cpu/panel_tiles.h"

// A lambda would not inherit this attribute, so the loops have none.
#define FW_AVX2 [[gnu::target("avx2,fma")]]

namespace fusewright::cpu {
namespace {

constexpr int points = 16;
constexpr int taps = 9;
/// A *word* has the 32 bits of transformed channels that one lane multiplies at once.
constexpr int64_t vector_words = 8;
constexpr int64_t line_words = 16;
/// The transformed filters of a chunk are about as large as L1.
constexpr int64_t chunk_words = 32;

struct FloatArithmetic {
  using Pixel = float;
  using Tap = float;
  using Result = float;
  using Terms = __m256;
  using Sums = __m256;
  static constexpr int channels_per_word = 1;

  FW_AVX2 static Terms load(const float* from) { return _mm256_loadu_ps(from); }
  FW_AVX2 static Sums multiplyAdd(Terms a, Terms b, Sums sums) {
    return _mm256_fmadd_ps(a, b, sums);
  }
  FW_AVX2 static Sums half(Sums x) { return x * 0.5F; }
};

struct ByteArithmetic {
  using Pixel = uint8_t;
  using Tap = int8_t;
  using Result = int32_t;
  using Terms [[gnu::vector_size(32)]] = int16_t;
  using Sums [[gnu::vector_size(32)]] = int32_t;
  static constexpr int channels_per_word = 2;

  FW_AVX2 static Terms load(const uint8_t* from) {
    return Terms(_mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
  }
  FW_AVX2 static Terms load(const int8_t* from) {
    return Terms(_mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
  }
  FW_AVX2 static Sums multiplyAdd(Terms a, Terms b, Sums sums) {
    return sums + Sums(_mm256_madd_epi16(__m256i(a), __m256i(b)));
  }
  FW_AVX2 static Sums half(Sums x) { return x >> 1; }
};

/// Where a block's arrays lie in its scratch memory, in words. Each has a *plane* for each point.
/// The planes are a cache line longer than they need be, so that they map to different cache sets.
struct WinogradScratch {
  WinogradScratch(const WinogradShape& shape, int64_t tiles)
      : words(shape.is_of_bytes ? shape.channels / 2 : shape.channels),
        pixel_plane(tiles * chunk_words + line_words),
        sum_plane(tiles * panel_columns + line_words),
        sums(points * filter_plane),
        pixels(sums + points * sum_plane),
        zeros(pixels + (words + chunk_words - 1) / chunk_words * points * pixel_plane),
        end(zeros + words) {}

  /// The channels of one pixel.
  int64_t words;
  /// The filters come first, as [point, word of the chunk, filter].
  static constexpr int64_t filter_plane = chunk_words * panel_columns + line_words;
  int64_t pixel_plane;
  int64_t sum_plane;
  /// [point, tile, filter]
  int64_t sums;
  /// [chunk, point, tile, word of the chunk]
  int64_t pixels;
  /// A pixel of padding.
  int64_t zeros;
  int64_t end;
};

/// The first pixel of a tile in the result.
struct TileCorner {
  TileCorner(const WinogradShape& shape, int64_t tile)
      : image(tile / shape.tilesAcross() / shape.tilesDown()),
        y(tile / shape.tilesAcross() % shape.tilesDown() * 2),
        x(tile % shape.tilesAcross() * 2) {}

  void advance(const WinogradShape& shape) {
    x += 2;
    if (x < shape.resultWidth()) return;
    x = 0;
    y += 2;
    if (y < shape.resultHeight()) return;
    y = 0;
    ++image;
  }

  int64_t image;
  int64_t y;
  int64_t x;
};

template <class Arithmetic>
class WinogradLoops {
  using Pixel = Arithmetic::Pixel;
  using Tap = Arithmetic::Tap;
  using Result = Arithmetic::Result;
  using Terms = Arithmetic::Terms;
  using Sums = Arithmetic::Sums;
  static constexpr int channels_per_word = Arithmetic::channels_per_word;
  /// The elements of a panel for one word of channels.
  static constexpr int64_t step_elements = int64_t{panel_columns} * channels_per_word;
  static constexpr int64_t filter_plane = WinogradScratch::filter_plane;

 public:
  WinogradLoops(const WinogradShape& shape, const WinogradBlock& block, void* scratch)
      : shape_(shape),
        block_(block),
        layout_(shape, block.tiles),
        scratch_(static_cast<uint32_t*>(scratch)) {}

  FW_AVX2 void run() const {
    std::fill_n(scratch_ + layout_.zeros, layout_.words, 0);
    TileCorner corner(shape_, block_.first_tile);
    for (int64_t tile = 0; tile < block_.tiles; ++tile, corner.advance(shape_))
      transformPixels(corner, tile);
    for (int64_t panel = block_.first_panel; panel < block_.end_panel; ++panel) {
      for (int64_t word = 0; word < layout_.words; word += chunk_words) addChunk(panel, word);
      corner = TileCorner(shape_, block_.first_tile);
      for (int64_t tile = 0; tile < block_.tiles; ++tile, corner.advance(shape_))
        writeTile(corner, tile, panel);
    }
  }

 private:
  /// The pixel that is so far down and across in the tile's window, or null if that is padding.
  const Pixel* pixelAt(const TileCorner& corner, int down, int across) const {
    const int64_t y = corner.y + down - shape_.top_padding;
    const int64_t x = corner.x + across - shape_.left_padding;
    if (y < 0 || y >= shape_.height || x < 0 || x >= shape_.width) return nullptr;
    return static_cast<const Pixel*>(block_.images) +
           ((corner.image * shape_.height + y) * shape_.width + x) * shape_.channels;
  }

  const Tap* tapAt(int64_t panel, int tap, int64_t word) const {
    return static_cast<const Tap*>(block_.panels) +
           ((panel * taps + tap) * layout_.words + word) * step_elements;
  }

  uint32_t* pixelsOfChunk(int64_t word) const {
    return scratch_ + layout_.pixels + word / chunk_words * points * layout_.pixel_plane;
  }

  FW_AVX2 static void transformLine(Terms& d0, Terms& d1, Terms& d2, Terms& d3) {
    const Terms sum = d1 + d2;
    d0 = d0 - d2;
    d3 = d1 - d3;
    d2 = d2 - d1;
    d1 = sum;
  }

  FW_AVX2 void transformPixels(const TileCorner& corner, int64_t tile) const {
    const Pixel* window[points];
    for (int point = 0; point < points; ++point) {
      const Pixel* pixel = pixelAt(corner, point / 4, point % 4);
      window[point] = pixel ? pixel : reinterpret_cast<const Pixel*>(scratch_ + layout_.zeros);
    }
    const int64_t plane = layout_.pixel_plane;
    for (int64_t word = 0; word < layout_.words; word += vector_words) {
      uint32_t* to = pixelsOfChunk(word) + tile * chunk_words + word % chunk_words;
      Terms d[4][4];
#pragma GCC unroll 4
      for (int x = 0; x < 4; ++x) {
#pragma GCC unroll 4
        for (int y = 0; y < 4; ++y)
          d[y][x] = Arithmetic::load(window[4 * y + x] + word * channels_per_word);
        transformLine(d[0][x], d[1][x], d[2][x], d[3][x]);
      }
#pragma GCC unroll 4
      for (int y = 0; y < 4; ++y) {
        transformLine(d[y][0], d[y][1], d[y][2], d[y][3]);
#pragma GCC unroll 4
        for (int x = 0; x < 4; ++x) storeVector(to + (4 * y + x) * plane, d[y][x]);
      }
    }
  }

  /// Stores the four points of a row of the filters' transform.
  FW_AVX2 static void storeFilterRow(Terms g0, Terms g1, Terms g2, uint32_t* to) {
    storeVector(to, g0);
    storeVector(to + filter_plane, (g0 + g2) + g1);
    storeVector(to + 2 * filter_plane, (g0 + g2) - g1);
    storeVector(to + 3 * filter_plane, g2);
  }

  FW_AVX2 void transformFilters(int64_t panel, int64_t first_word, int64_t words) const {
    const Tap* from = tapAt(panel, 0, first_word);
    const int64_t tap_stride = layout_.words * step_elements;
    uint32_t* const end = scratch_ + words * panel_columns;
    for (uint32_t* to = scratch_; to < end; to += vector_words, from += step_elements / 2) {
      Terms g[3][3];
#pragma GCC unroll 9
      for (int tap = 0; tap < taps; ++tap)
        g[tap / 3][tap % 3] = Arithmetic::load(from + tap * tap_stride);
      storeFilterRow(g[0][0], g[0][1], g[0][2], to);
      storeFilterRow(g[2][0], g[2][1], g[2][2], to + 12 * filter_plane);
      const Terms outer[3] = {g[0][0] + g[2][0], g[0][1] + g[2][1], g[0][2] + g[2][2]};
      storeFilterRow(outer[0] + g[1][0], outer[1] + g[1][1], outer[2] + g[1][2],
                     to + 4 * filter_plane);
      storeFilterRow(outer[0] - g[1][0], outer[1] - g[1][1], outer[2] - g[1][2],
                     to + 8 * filter_plane);
    }
  }

  /// Multiplies so many tiles by the panel, at one point.
  template <int Rows>
  FW_AVX2 static void multiplyRows(const uint32_t* pixels, const uint32_t* filters, int64_t words,
                                   bool is_first, uint32_t* sums) {
    Sums left[Rows] = {};
    Sums right[Rows] = {};
    // Unrolling this loop makes the compiler spill the sums.
#pragma GCC unroll 1
    for (int64_t word = 0; word < words; ++word, filters += panel_columns) {
      const auto left_filters = loadVector<Terms>(filters);
      const auto right_filters = loadVector<Terms>(filters + vector_words);
#pragma GCC unroll 6
      for (int row = 0; row < Rows; ++row) {
        const auto pixel =
            Terms(_mm256_set1_epi32(static_cast<int32_t>(pixels[row * chunk_words + word])));
        left[row] = Arithmetic::multiplyAdd(pixel, left_filters, left[row]);
        right[row] = Arithmetic::multiplyAdd(pixel, right_filters, right[row]);
      }
    }
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row, sums += panel_columns) {
      storeVector(sums, is_first ? left[row] : left[row] + loadVector<Sums>(sums));
      storeVector(sums + vector_words,
                  is_first ? right[row] : right[row] + loadVector<Sums>(sums + vector_words));
    }
  }

  FW_AVX2 void addChunk(int64_t panel, int64_t first_word) const {
    static constexpr decltype(&multiplyRows<1>) by_rows[winograd_tile_rows] = {
        multiplyRows<1>, multiplyRows<2>, multiplyRows<3>,
        multiplyRows<4>, multiplyRows<5>, multiplyRows<6>};
    const int64_t words = std::min(chunk_words, layout_.words - first_word);
    transformFilters(panel, first_word, words);
    for (int point = 0; point < points; ++point) {
      const uint32_t* pixels = pixelsOfChunk(first_word) + point * layout_.pixel_plane;
      uint32_t* sums = scratch_ + layout_.sums + point * layout_.sum_plane;
      for (int64_t tile = 0, rows = 0; tile < block_.tiles; tile += rows) {
        rows = nextTileRows(block_.tiles - tile, winograd_tile_rows);
        by_rows[rows - 1](pixels + tile * chunk_words, scratch_ + point * filter_plane, words,
                          first_word == 0, sums + tile * panel_columns);
      }
    }
  }

  /// The tile's four pixels, for 8 filters.
  FW_AVX2 void transformSums(const uint32_t* sums, Sums (&tile)[4]) const {
    Sums rows[2][4];
#pragma GCC unroll 4
    for (int x = 0; x < 4; ++x) {
      Sums m[4];
#pragma GCC unroll 4
      for (int y = 0; y < 4; ++y) m[y] = loadVector<Sums>(sums + (4 * y + x) * layout_.sum_plane);
      rows[0][x] = m[0] + Arithmetic::half(m[1] + m[2]);
      rows[1][x] = Arithmetic::half(m[1] - m[2]) - m[3];
    }
#pragma GCC unroll 2
    for (int y = 0; y < 2; ++y) {
      const Sums(&m)[4] = rows[y];
      tile[2 * y] = m[0] + Arithmetic::half(m[1] + m[2]);
      tile[2 * y + 1] = Arithmetic::half(m[1] - m[2]) - m[3];
    }
  }

  /// The transforms subtract an infinity from itself, or overflow, where the definition may not. So
  /// a tile with a result that is not finite is computed again, by the definition.
  FW_AVX2 void redoIfNotFinite(const TileCorner& corner, const float* panel,
                               __m256 (&tile)[4]) const {
    const __m256 total = (tile[0] + tile[1]) + (tile[2] + tile[3]);
    if (_mm256_movemask_ps(_mm256_cmp_ps(total * 0.0F, total, _CMP_UNORD_Q)) == 0) return;
    for (int place = 0; place < 4; ++place) {
      __m256 sums = {};
      for (int tap = 0; tap < taps; ++tap) {
        const float* pixel = pixelAt(corner, place / 2 + tap / 3, place % 2 + tap % 3);
        for (int64_t channel = 0; pixel != nullptr && channel < shape_.channels; ++channel) {
          const float* filters = panel + (tap * shape_.channels + channel) * panel_columns;
          sums = _mm256_fmadd_ps(_mm256_set1_ps(pixel[channel]), _mm256_loadu_ps(filters), sums);
        }
      }
      tile[place] = sums;
    }
  }

  FW_AVX2 void writeTile(const TileCorner& corner, int64_t number, int64_t panel) const {
    const int64_t height = shape_.resultHeight();
    const int64_t width = shape_.resultWidth();
    const int64_t filters = shape_.filters;
    Result* const result = static_cast<Result*>(block_.result) +
                           ((corner.image * height + corner.y) * width + corner.x) * filters;
    for (int64_t column = 0; column < panel_columns; column += vector_words) {
      const int64_t filter = panel * panel_columns + column;
      if (filter >= filters) return;
      const bool is_whole = filter + vector_words <= filters;
      const __m256i is_filter = firstLanes(filters - filter);
      Sums tile[4];
      transformSums(scratch_ + layout_.sums + number * panel_columns + column, tile);
      if constexpr (std::is_same_v<Result, float>) {
        redoIfNotFinite(corner, tapAt(panel, 0, 0) + column, tile);
        if (block_.bias != nullptr) {
          const __m256 bias = _mm256_maskload_ps(block_.bias + filter, is_filter);
          for (__m256& pixel : tile) pixel += bias;
        }
      }
#pragma GCC unroll 4
      for (int place = 0; place < 4; ++place) {
        if (corner.y + place / 2 == height || corner.x + place % 2 == width) continue;
        Result* to = result + (place / 2 * width + place % 2) * filters + filter;
        if (is_whole)
          storeVector(to, tile[place]);
        else
          _mm256_maskstore_epi32(reinterpret_cast<int32_t*>(to), is_filter, __m256i(tile[place]));
      }
    }
  }

  const WinogradShape shape_;
  const WinogradBlock block_;
  const WinogradScratch layout_;
  uint32_t* const scratch_;
};

}  // namespace

int64_t winogradScratchBytes(const WinogradShape& shape, int64_t tiles) {
  return WinogradScratch(shape, tiles).end * int64_t{sizeof(uint32_t)};
}

void convolveByWinograd(const WinogradShape& shape, const WinogradBlock& block, void* scratch) {
  if (shape.is_of_bytes)
    WinogradLoops<ByteArithmetic>(shape, block, scratch).run();
  else
    WinogradLoops<FloatArithmetic>(shape, block, scratch).run();
}

}  // namespace fusewright::cpu

#undef FW_AVX2

#endif
