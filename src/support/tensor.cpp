#include "fusewright/tensor.h"

#include <cstdlib>

#include "support/dtype.h"
#include "support/error.h"
#include "support/host_memory.h"
#include "support/shape.h"

namespace fusewright {
namespace {

/// Whether the first and last elements in memory are at most max_elements apart, ends included.
bool spanFits(llvm::ArrayRef<int64_t> shape, llvm::ArrayRef<int64_t> strides) {
  int64_t room = max_elements - 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    int64_t reach = 0;
    if (__builtin_mul_overflow(shape[axis] - 1, strides[axis], &reach)) return false;
    if (reach > room || reach < -room) return false;
    room -= std::abs(reach);
  }
  return true;
}

}  // namespace

Tensor::Tensor(void* data, DType dtype, std::vector<int64_t> shape, std::vector<int64_t> strides,
               Place place, std::shared_ptr<void> owner)
    : data_(data),
      dtype_(dtype),
      shape_(std::move(shape)),
      strides_(std::move(strides)),
      place_(place),
      owner_(std::move(owner)) {
  if (shape_.size() > max_rank)
    throwUserError("a tensor has rank {}, but the limit is {}", shape_.size(), max_rank);
  if (strides_.size() != shape_.size()) {
    throwUserError("a tensor {} has the strides {}; give one stride for each axis",
                   typeText(dtype_, shape_), listText(strides_));
  }
  if (numelOf(shape_) == 0) return;
  if (!spanFits(shape_, strides_)) {
    throwUserError("the strides {} of a tensor {} span more than 2^48 elements", listText(strides_),
                   typeText(dtype_, shape_));
  }
  if ((reinterpret_cast<uintptr_t>(data_) & (bytesOf(dtype_) - 1)) != 0) {
    throwUserError("the data of a tensor {} is at {}; align it to the element size of {} bytes",
                   typeText(dtype_, shape_), data_, bytesOf(dtype_));
  }
}

Tensor Tensor::empty(DType dtype, std::vector<int64_t> shape, Layout layout) {
  std::vector<int64_t> strides = stridesOf(layout, shape);
  const std::shared_ptr<void> memory =
      allocateHostMemory(numelOf(shape) * bytesOf(dtype), "a tensor " + typeText(dtype, shape));
  return {memory.get(), dtype, std::move(shape), std::move(strides), Place::cpu(), memory};
}

int64_t Tensor::numel() const {
  return numelOf(shape_);
}

}  // namespace fusewright
