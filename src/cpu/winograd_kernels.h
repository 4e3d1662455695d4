// The loops of Winograd's convolution F(2 x 2, 3 x 3), for x86 CPUs with AVX2.
#pragma once

#include <cstdint>

namespace fusewright::cpu {

/// A convolution by 3 x 3 filters with a stride of 1, of f32, or of u8 by i8 into i32. The images
/// and the result are dense, with their channels last. A *tile* is 2 x 2 pixels of the result, and
/// tiles are counted in row-major order.
struct WinogradShape {
  bool is_of_bytes = false;
  int64_t images = 0;
  int64_t height = 0;
  int64_t width = 0;
  /// A multiple of 8 for floats, and of 16 for bytes.
  int64_t channels = 0;
  int64_t filters = 0;
  int64_t top_padding = 0;
  int64_t left_padding = 0;

  int64_t resultHeight() const { return height + 2 * top_padding - 2; }
  int64_t resultWidth() const { return width + 2 * left_padding - 2; }
  int64_t tilesDown() const { return (resultHeight() + 1) / 2; }
  int64_t tilesAcross() const { return (resultWidth() + 1) / 2; }
  int64_t tiles() const { return images * tilesDown() * tilesAcross(); }
};

/// The products take this many tiles at once.
constexpr int winograd_tile_rows = 6;

/// A range of tiles, for a range of panels of filters.
struct WinogradBlock {
  const void* images = nullptr;
  /// Their depth runs over the taps and then over the channels. A word has one float or two bytes.
  const void* panels = nullptr;
  /// It may be null.
  const float* bias = nullptr;
  void* result = nullptr;
  int64_t first_tile = 0;
  int64_t tiles = 0;
  int64_t first_panel = 0;
  int64_t end_panel = 0;
};

int64_t winogradScratchBytes(const WinogradShape& shape, int64_t tiles);

/// `scratch` is aligned to a cache line.
void convolveByWinograd(const WinogradShape& shape, const WinogradBlock& block, void* scratch);

}  // namespace fusewright::cpu
