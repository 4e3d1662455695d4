#include "reference/movement.h"

#include <algorithm>
#include <cstring>

#include "reference/views.h"
#include "support/dtype.h"
#include "support/runs.h"
#include "support/shape.h"

namespace fusewright {
namespace {

/// Visits each element of `other` with the element of x that its index picks. Returns whether every
/// index was in range.
template <class Visit>
bool forEachIndexed(const Tensor& x, int axis, const Tensor& index, const Tensor& other,
                    Visit visit) {
  if (x.numel() == 0) return other.numel() == 0;

  // For each index, the element of x that 0 would pick.
  std::vector<int64_t> strides = x.strides();
  strides[axis] = 0;
  const Tensor origins(x.data(), x.dtype(), other.shape(), strides);

  const int64_t extent = x.shape()[axis];
  const int64_t step = x.strides()[axis] * bytesOf(x.dtype());
  const bool wide_index = index.dtype() == DType::I64;
  bool all_in_range = true;
  forEachRun({other, index, origins}, [&](llvm::ArrayRef<Run> runs, int64_t length) {
    for (int64_t i = 0; i < length; ++i) {
      const int64_t position = wide_index ? runs[1].at<int64_t>(i) : runs[1].at<int32_t>(i);
      if (position >= 0 && position < extent)
        visit(runs[2].address(i) + position * step, runs[0].address(i));
      else
        all_in_range = false;
    }
  });
  return all_in_range;
}

}  // namespace

void evaluatePad(const Tensor& x, int axis, int64_t before, const Tensor& value,
                 const Tensor& result) {
  copyElements(broadcastView(value, result.shape()), result);
  // Where x lies in the result.
  const int64_t begin = std::max<int64_t>(before, 0);
  const int64_t end = std::min(before + x.shape()[axis], result.shape()[axis]);
  if (begin >= end) return;
  copyElements(narrowView(x, axis, begin - before, end - begin),
               narrowView(result, axis, begin, end - begin));
}

void evaluateCat(llvm::ArrayRef<Tensor> pieces, int axis, const Tensor& result) {
  int64_t start = 0;
  for (const Tensor& piece : pieces) {
    const int64_t length = piece.shape()[axis];
    copyElements(piece, narrowView(result, axis, start, length));
    start += length;
  }
}

bool evaluateGather(const Tensor& x, int axis, const Tensor& index, const Tensor& result) {
  const int bytes = bytesOf(x.dtype());
  std::memset(result.data(), 0, result.numel() * bytes);
  return forEachIndexed(x, axis, index, result,
                        [&](void* in_x, void* other) { std::memcpy(other, in_x, bytes); });
}

bool evaluateScatter(const Tensor& x, int axis, const Tensor& index, const Tensor& source) {
  const int bytes = bytesOf(x.dtype());
  return forEachIndexed(x, axis, index, source,
                        [&](void* in_x, void* other) { std::memcpy(in_x, other, bytes); });
}

bool evaluateScatter(const Tensor& x, int axis, const Tensor& index, const Tensor& source,
                     llvm::function_ref<void(void*, const void*)> write) {
  return forEachIndexed(x, axis, index, source, write);
}

bool evaluateCheck(const Tensor& x, const Tensor& condition, const Tensor& result) {
  const int bytes = bytesOf(x.dtype());
  std::memset(result.data(), 0, result.numel() * bytes);
  bool all_hold = true;
  forEachRun({result, x, condition}, [&](llvm::ArrayRef<Run> runs, int64_t length) {
    for (int64_t i = 0; i < length; ++i) {
      if (runs[2].at<uint8_t>(i) != 0)
        std::memcpy(runs[0].address(i), runs[1].address(i), bytes);
      else
        all_hold = false;
    }
  });
  return all_hold;
}

}  // namespace fusewright
