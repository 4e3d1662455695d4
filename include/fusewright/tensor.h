// Tensors: strided views of memory on the CPU or a GPU.
#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <variant>
#include <vector>

#include "fusewright/dtype.h"
#include "fusewright/layout.h"

namespace fusewright {

/// Where a tensor's memory is.
struct Place {
  enum class Kind : uint8_t { Cpu, Cuda };
  Kind kind = Kind::Cpu;
  int index = 0;

  static Place cpu() { return {}; }
  static Place cuda(int index = 0) { return {Kind::Cuda, index}; }
  bool operator==(const Place&) const = default;
};

/// Copies of a Tensor share its memory.
class FUSEWRIGHT_API Tensor {
 public:
  /// A view of `data`, which is the element at index 0 and stays alive while `owner` does.
  /// Strides count elements and may be zero or negative.
  Tensor(void* data, DType dtype, std::vector<int64_t> shape, std::vector<int64_t> strides,
         Place place = Place::cpu(), std::shared_ptr<void> owner = nullptr);

  /// Uninitialized CPU memory.
  static Tensor empty(DType dtype, std::vector<int64_t> shape, Layout layout = Layout::RowMajor);

  /// A view of memory that the caller keeps alive.
  static Tensor fromDLPack(const DLTensor& tensor);

  /// Points into this object, so it is valid as long as this object is.
  DLTensor toDLPack() const;

  void* data() const { return data_; }
  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  const std::vector<int64_t>& strides() const { return strides_; }
  Place place() const { return place_; }
  const std::shared_ptr<void>& owner() const { return owner_; }
  int64_t numel() const;

 private:
  void* data_;
  DType dtype_;
  std::vector<int64_t> shape_;
  std::vector<int64_t> strides_;
  Place place_;
  std::shared_ptr<void> owner_;
};

/// What a call passes for one input of a fusion.
using Argument = std::variant<Tensor, Scalar>;

/// Runs opaque call number `call` on row-major operands, which it may keep but not change. It
/// returns row-major results, aligned to 16 bytes.
using OpaqueHandler =
    std::function<std::vector<Tensor>(int call, const std::vector<Tensor>& operands)>;

/// Where in the Philox sequence a call draws its random numbers.
struct RandomState {
  uint64_t seed = 0;
  /// A call uses one offset for each random op of its fusion, starting here.
  uint64_t offset = 0;
};

}  // namespace fusewright
