// Finds the input that each position of a convolution's result reads.
#pragma once

#include <array>

#include "device/product.h"

namespace fusewright::cpu {

/// The images lie with their channels last. A *tap* is one place in the filters' window, and taps
/// are counted in row-major order. Offsets count elements, up to a pixel's first channel.
class Windows {
 public:
  /// An image, and a place in its result. Axes that the convolution lacks come first, and stay 0.
  struct Position {
    int64_t image = 0;
    std::array<int64_t, 3> place = {};
  };

  explicit Windows(const Product& convolution);

  /// The number of positions, in all images.
  int64_t count() const { return count_; }
  Position at(int64_t number) const;
  /// Moves on by `count` positions, all but the last of which must lie in the same row.
  void advance(Position& position, int64_t count) const;

  /// How many positions from this one on lie in its row, and have their padding at the same taps.
  int64_t runFrom(const Position& position) const;
  /// How far the origin moves from one position of a row to the next.
  int64_t step() const { return axes_.back().stride * channels_; }

  /// The offset of the window's first tap, which is outside the images if that is padding.
  int64_t origin(const Position& position) const;
  /// The offset of each tap from the origin.
  const std::vector<int64_t>& taps() const { return taps_; }
  bool hasPadding(const Position& position) const;
  bool isPadding(const Position& position, size_t tap) const;

 private:
  struct Axis {
    int64_t input = 1;
    int64_t output = 1;
    int64_t window = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t padding = 0;

    int64_t start(int64_t place) const { return place * stride - padding; }
  };

  std::array<Axis, 3> axes_;
  int64_t channels_;
  int64_t count_;
  std::vector<int64_t> taps_;
  /// How far each tap is from the first, along each axis.
  std::vector<std::array<int64_t, 3>> distances_;
};

}  // namespace fusewright::cpu
