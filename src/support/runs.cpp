#include "support/runs.h"

#include "llvm/ADT/SmallVector.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fusewright {
namespace {

struct Loop {
  int64_t extent = 1;
  /// The stride of each tensor along this loop.
  llvm::SmallVector<int64_t, 4> stride_bytes;
  int64_t index = 0;
};

Loop loopOver(llvm::ArrayRef<Tensor> tensors, size_t axis) {
  Loop loop{.extent = tensors.front().shape()[axis]};
  for (const Tensor& tensor : tensors) {
    const int64_t stride = tensor.shape().empty() ? 0 : tensor.strides()[axis];
    loop.stride_bytes.push_back(stride * bytesOf(tensor.dtype()));
  }
  return loop;
}

/// Whether the two loops step through every tensor as one longer loop would.
bool continues(const Loop& outer, const Loop& inner) {
  for (size_t i = 0; i < inner.stride_bytes.size(); ++i) {
    if (outer.stride_bytes[i] != inner.stride_bytes[i] * inner.extent) return false;
  }
  return true;
}

/// At least one loop, innermost first. Axes share a loop where they can, so that runs are long.
llvm::SmallVector<Loop, 4> loopsOver(llvm::ArrayRef<Tensor> tensors) {
  const std::vector<int64_t>& shape = tensors.front().shape();
  llvm::SmallVector<Loop, 4> loops;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    const Loop loop = loopOver(tensors, axis);
    if (!loops.empty() && continues(loop, loops.back())) {
      loops.back().extent *= loop.extent;
    } else {
      loops.push_back(loop);
    }
  }
  if (loops.empty()) loops.emplace_back().stride_bytes.resize(tensors.size());
  return loops;
}

/// Counts up as an odometer does, and moves the runs along. Returns false after the last index.
bool advance(llvm::MutableArrayRef<Loop> loops, llvm::MutableArrayRef<Run> runs) {
  for (Loop& loop : loops) {
    const bool wraps = loop.index + 1 == loop.extent;
    const int64_t steps = wraps ? -loop.index : 1;
    loop.index += steps;
    for (size_t i = 0; i < runs.size(); ++i) runs[i].data += steps * loop.stride_bytes[i];
    if (!wraps) return true;
  }
  return false;
}

}  // namespace

void forEachRun(llvm::ArrayRef<Tensor> tensors, RunVisitor visit) {
  for (const Tensor& tensor : tensors) {
    FW_INVARIANT(tensor.place() == Place::cpu(), "the host cannot walk a tensor on a GPU");
    FW_INVARIANT(tensor.shape().empty() || tensor.shape() == tensors.front().shape(),
                 "tensors of different shapes cannot be walked together");
  }
  if (tensors.front().numel() == 0) return;

  llvm::SmallVector<Loop, 4> loops = loopsOver(tensors);
  const Loop& inner = loops.front();
  llvm::SmallVector<Run, 4> runs;
  for (size_t i = 0; i < tensors.size(); ++i)
    runs.push_back({static_cast<std::byte*>(tensors[i].data()), inner.stride_bytes[i]});
  do {
    visit(runs, inner.extent);
  } while (advance(llvm::MutableArrayRef(loops).drop_front(), runs));
}

}  // namespace fusewright
