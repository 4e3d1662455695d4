// The parameters of one launch, packed as the kernel expects them.
#pragma once

#include "fusewright/tensor.h"
#include "lower/kernel.h"

namespace fusewright {

/// What a call supplies to its kernels.
struct CallValues {
  llvm::function_ref<void*(BufferId)> pointer;
  llvm::function_ref<Scalar(NodeId)> host_value;
  RandomState random;
  /// If set: device memory with the seed and the offset, which kernels read in place of `random`.
  const uint64_t* random_in_memory = nullptr;
  int32_t* error_flag = nullptr;
};

class KernelArgumentHolder {
 public:
  /// Holds metadata alone: the sizes and strides, in the kernel's index width.
  explicit KernelArgumentHolder(const KernelGroup& kernels);

  /// Where each of the kernels' own parameters lies.
  llvm::ArrayRef<size_t> offsets() const { return offsets_; }

  /// One flat buffer, with each parameter at its natural alignment.
  llvm::SmallVector<char, 256> pack(const CallValues& call) const;

 private:
  /// A parameter that changes from call to call.
  struct Slot {
    Parameter::Kind kind;
    int32_t id;
    DType dtype;
    size_t offset;
  };

  // Each returns the offset of what it appends.
  size_t appendParameter(const Kernel& kernel, const Parameter& parameter);
  size_t append(size_t bytes, size_t alignment);
  size_t appendIndex(uint64_t value, int bits);
  size_t appendDivisor(int64_t divisor, int bits);

  llvm::SmallVector<char, 256> metadata_;
  std::vector<Slot> slots_;
  std::vector<size_t> offsets_;
};

}  // namespace fusewright
