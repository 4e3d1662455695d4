#include "cpu/windows.h"

namespace fusewright::cpu {

Windows::Windows(const Product& convolution)
    : channels_(convolution.a.shape[1]), count_(convolution.a.shape[0]) {
  const auto& slides = convolution.node.slides;
  for (const auto& [number, slide] : llvm::enumerate(slides)) {
    Axis& axis = axes_.at(axes_.size() - slides.size() + number);
    axis = {.input = convolution.a.shape[2 + number],
            .output = convolution.result.shape[2 + number],
            .window = convolution.b.shape[2 + number],
            .stride = slide.stride,
            .dilation = slide.dilation,
            .padding = slide.padding};
    count_ *= axis.output;
  }
  const auto& [depth, height, width] = axes_;
  for (int64_t tap = 0; tap < depth.window * height.window * width.window; ++tap) {
    const int64_t z = tap / width.window / height.window * depth.dilation;
    const int64_t y = tap / width.window % height.window * height.dilation;
    const int64_t x = tap % width.window * width.dilation;
    distances_.push_back({z, y, x});
    taps_.push_back(((z * height.input + y) * width.input + x) * channels_);
  }
}

Windows::Position Windows::at(int64_t number) const {
  Position position;
  for (size_t axis = axes_.size(); axis-- > 0;) {
    position.place[axis] = number % axes_[axis].output;
    number /= axes_[axis].output;
  }
  position.image = number;
  return position;
}

void Windows::advance(Position& position, int64_t count) const {
  position.place.back() += count - 1;
  for (size_t axis = axes_.size(); axis-- > 0;) {
    if (++position.place[axis] < axes_[axis].output) return;
    position.place[axis] = 0;
  }
  ++position.image;
}

int64_t Windows::runFrom(const Position& position) const {
  const Axis& width = axes_.back();
  const int64_t start = width.start(position.place.back());
  const int64_t room = width.input - 1 - (start + distances_.back().back());
  return start < 0 || room < 0 ? 1 : room / width.stride + 1;
}

int64_t Windows::origin(const Position& position) const {
  int64_t pixel = position.image;
  for (size_t axis = 0; axis < axes_.size(); ++axis)
    pixel = pixel * axes_[axis].input + axes_[axis].start(position.place[axis]);
  return pixel * channels_;
}

bool Windows::hasPadding(const Position& position) const {
  return isPadding(position, 0) || isPadding(position, taps_.size() - 1);
}

bool Windows::isPadding(const Position& position, size_t tap) const {
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    const int64_t place = axes_[axis].start(position.place[axis]) + distances_[tap][axis];
    if (place < 0 || place >= axes_[axis].input) return true;
  }
  return false;
}

}  // namespace fusewright::cpu
