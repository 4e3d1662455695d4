// The parameters of one launch, packed as the kernel expects them.
#pragma once

#include "fusewright/tensor.h"
#include "lower/kernel.h"

namespace fusewright {

/// A parameter, without the kernel that it belongs to.
struct Field {
  Parameter::Kind kind = Parameter::Kind::Pointer;
  /// For a size or a divisor, that of the kernel's indices.
  DType dtype = DType::I32;
  /// The buffer of a pointer or a tensor map, a host value's node, or the size or divisor itself.
  Extent number;
  /// For a tensor map: the members of its BoxLayout in order, with an offset for the address.
  std::vector<Extent> layout;
};

/// A tensor map as it is packed. A device turns it into its own form when it launches.
struct BoxLayout {
  uint64_t address;
  uint64_t rows;
  uint64_t extents[5];
  uint64_t strides[4];
};
constexpr size_t tensor_map_bytes = 128;

std::vector<Field> fieldsOf(const KernelGroup& kernels);
/// In one flat buffer, with each at its natural alignment. One more offset marks the end.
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
  /// Holds metadata alone: the sizes and strides, evaluated for `sizes`.
  KernelArgumentHolder(llvm::ArrayRef<Field> fields, const Sizes& sizes);

  /// Every driver takes this much, so it serves nearly all launches without the heap.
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
