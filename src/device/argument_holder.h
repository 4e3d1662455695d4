// The parameters of one launch, packed as the kernel expects them.
#pragma once

#include "fusewright/tensor.h"
#include "lower/kernel.h"

namespace fusewright {

/// A kernel parameter in a form that needs no Kernel, so that a bundle can store it.
struct Field {
  Parameter::Kind kind = Parameter::Kind::Pointer;
  /// The dtype of a host value. For a size or a divisor, it is the kernel's index type.
  DType dtype = DType::I32;
  /// The buffer of a pointer or a tensor map, a host value's node, or the size or divisor itself.
  Extent number;
  /// For a tensor map: the members of its BoxLayout in order, with an offset for the address.
  std::vector<Extent> layout;
};

/// A TMA tensor map as it lies among the packed arguments. At each launch the device encodes it in
/// the driver's form.
struct BoxLayout {
  uint64_t address;
  uint64_t rows;
  uint64_t extents[5];
  uint64_t strides[4];
};
constexpr size_t tensor_map_bytes = 128;

std::vector<Field> fieldsOf(const KernelGroup& kernels);
/// The offset of each field in one flat buffer, at its natural alignment. One more offset marks the
/// end.
llvm::SmallVector<size_t, 16> offsetsOf(llvm::ArrayRef<Field> fields);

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
  /// Packs the sizes, strides and divisors, evaluated for `sizes`. `pack` adds what each call
  /// supplies.
  KernelArgumentHolder(llvm::ArrayRef<Field> fields, const Sizes& sizes);

  /// 4 KB is the limit of older drivers, so nearly every launch fits without a heap allocation.
  using Bytes = llvm::SmallVector<char, 4096>;
  void pack(const CallValues& call, Bytes& bytes) const;

 private:
  /// A parameter that changes from call to call.
  struct Slot {
    Parameter::Kind kind;
    DType dtype;
    int32_t id;
    size_t offset;
  };

  std::vector<char> metadata_;
  std::vector<Slot> slots_;
};

}  // namespace fusewright
