#include "support/packing.h"

#include <cstring>

#include "support/dtype.h"
#include "support/shape.h"

namespace fusewright {

Tensor unpacked(const Tensor& tensor) {
  if (!isPacked(tensor.dtype())) return tensor;
  const int width = bitsOf(tensor.dtype());
  const auto* from = static_cast<const uint8_t*>(tensor.data());
  Tensor result = Tensor::empty(tensor.dtype(), tensor.shape());
  auto* to = static_cast<uint8_t*>(result.data());
  const int64_t count = tensor.numel();
  for (int64_t position = 0; position < count; ++position) {
    const int64_t bit = offsetOfPlace(tensor, position) * width;
    unsigned bits = from[bit >> 3];
    if ((bit & 7) + width > 8) bits |= from[(bit >> 3) + 1] << 8;
    to[position] = bits >> (bit & 7) & ((1 << width) - 1);
  }
  return result;
}

Tensor packed(const Tensor& tensor) {
  if (!isPacked(tensor.dtype())) return tensor;
  const int width = bitsOf(tensor.dtype());
  const Tensor dense = asRowMajor(tensor);
  const auto* from = static_cast<const uint8_t*>(dense.data());
  Tensor result = Tensor::empty(tensor.dtype(), tensor.shape());
  auto* to = static_cast<uint8_t*>(result.data());
  const int64_t count = tensor.numel();
  std::memset(to, 0, packedBytes(tensor.dtype(), count));
  for (int64_t position = 0; position < count; ++position) {
    const int64_t bit = position * width;
    const unsigned bits = (from[position] & ((1 << width) - 1)) << (bit & 7);
    to[bit >> 3] |= bits;
    if (bits > 255) to[(bit >> 3) + 1] = bits >> 8;
  }
  return result;
}

}  // namespace fusewright
