#include "support/shape.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "llvm/ADT/SmallVector.h"
#include "support/dtype.h"
#include "support/error.h"
#include "support/runs.h"

namespace fusewright {
namespace {

template <size_t bytes>
void copyRun(llvm::ArrayRef<Run> runs, int64_t length) {
  const Run to = runs[0];
  const Run from = runs[1];
  if (to.stride_bytes == bytes && from.stride_bytes == bytes) {
    std::memcpy(to.data, from.data, length * bytes);
    return;
  }
  for (int64_t i = 0; i < length; ++i) std::memcpy(to.address(i), from.address(i), bytes);
}

}  // namespace

int64_t numelOf(llvm::ArrayRef<int64_t> shape) {
  int64_t product = 1;
  bool empty = false;
  for (const int64_t extent : shape) {
    if (extent < 0) throwUserError("the shape {} has a negative extent", listText(shape));
    if (extent == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(product, extent, &product) || product > max_elements) {
      throwUserError("the shape {} is too large: a tensor may have at most 2^48 elements",
                     listText(shape));
    }
  }
  return empty ? 0 : product;
}

std::string listText(llvm::ArrayRef<int64_t> numbers) {
  std::string text;
  for (const int64_t number : numbers) text += (text.empty() ? "" : ", ") + std::to_string(number);
  return "[" + text + "]";
}

std::string typeText(DType dtype, llvm::ArrayRef<int64_t> shape) {
  return std::string(dtypeName(dtype)) + listText(shape);
}

ByteSpan byteSpanOf(const Tensor& tensor) {
  if (tensor.numel() == 0) return {};
  int64_t first = 0;
  int64_t end = 1;
  for (size_t axis = 0; axis < tensor.shape().size(); ++axis) {
    const int64_t reach = (tensor.shape()[axis] - 1) * tensor.strides()[axis];
    first += std::min<int64_t>(reach, 0);
    end += std::max<int64_t>(reach, 0);
  }
  return {-packedBytes(tensor.dtype(), -first), packedBytes(tensor.dtype(), end)};
}

int64_t offsetOfPlace(const Tensor& tensor, int64_t place) {
  int64_t offset = 0;
  for (size_t axis = tensor.shape().size(); axis-- > 0;) {
    offset += place % tensor.shape()[axis] * tensor.strides()[axis];
    place /= tensor.shape()[axis];
  }
  return offset;
}

bool mayOverlapItself(llvm::ArrayRef<int64_t> shape, llvm::ArrayRef<int64_t> strides) {
  if (numelOf(shape) == 0) return false;
  llvm::SmallVector<std::pair<int64_t, int64_t>, 8> strides_and_extents;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) strides_and_extents.emplace_back(std::abs(strides[axis]), shape[axis]);
  }
  std::sort(strides_and_extents.begin(), strides_and_extents.end());

  // No two indices meet if each stride steps past all that the smaller ones can reach.
  int64_t reach = 0;
  for (const auto& [stride, extent] : strides_and_extents) {
    if (stride <= reach) return true;
    reach += stride * (extent - 1);
  }
  return false;
}

void copyElements(const Tensor& from, const Tensor& to) {
  FW_INVARIANT(from.dtype() == to.dtype() && from.shape() == to.shape(), "cannot copy {} to {}",
               typeText(from.dtype(), from.shape()), typeText(to.dtype(), to.shape()));
  switch (bytesOf(to.dtype())) {
    case 1: return forEachRun({to, from}, copyRun<1>);
    case 2: return forEachRun({to, from}, copyRun<2>);
    case 4: return forEachRun({to, from}, copyRun<4>);
    case 8: return forEachRun({to, from}, copyRun<8>);
    default: return forEachRun({to, from}, copyRun<16>);
  }
}

Tensor copyOf(const Tensor& tensor, Layout layout) {
  Tensor copy = Tensor::empty(tensor.dtype(), tensor.shape(), layout);
  copyElements(tensor, copy);
  return copy;
}

Tensor asRowMajor(const Tensor& tensor) {
  return hasLayout(Layout::RowMajor, tensor.shape(), tensor.strides()) ? tensor : copyOf(tensor);
}

}  // namespace fusewright
