// Walks CPU tensors in row-major order, a strided run of elements at a time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "fusewright/tensor.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLFunctionalExtras.h"

namespace fusewright {

/// Evenly spaced elements of one tensor.
struct Run {
  std::byte* data = nullptr;
  int64_t stride_bytes = 0;

  std::byte* address(int64_t i) const { return data + i * stride_bytes; }

  template <class T>
  T& at(int64_t i) const {
    return *reinterpret_cast<T*>(address(i));
  }
};

using RunVisitor = llvm::function_ref<void(llvm::ArrayRef<Run> runs, int64_t length)>;

/// Gives `visit` one run of each tensor, at the same indices, until it has seen every element.
/// Each tensor has the shape of the first, or has rank 0 and repeats.
void forEachRun(llvm::ArrayRef<Tensor> tensors, RunVisitor visit);

}  // namespace fusewright
