// Tensor's conversions to and from DLPack.
#include <array>

#include "fusewright/tensor.h"
#include "llvm/ADT/SmallVector.h"
#include "support/dtype.h"
#include "support/error.h"
#include "support/shape.h"

namespace fusewright {
namespace {

// Type codes of DLPack 1.1, which the 0.6 header that Debian ships has no names for.
constexpr uint8_t bool_code = 6;
constexpr uint8_t float8_e4m3fn_code = 10;
constexpr uint8_t float8_e5m2_code = 12;
constexpr uint8_t float8_e8m0fnu_code = 14;
constexpr uint8_t float6_e2m3fn_code = 15;
constexpr uint8_t float6_e3m2fn_code = 16;
constexpr uint8_t float4_e2m1fn_code = 17;

uint8_t typeCodeOf(DType dtype) {
  switch (dtype) {
    case DType::Bool: return bool_code;
    case DType::I4:
    case DType::I8:
    case DType::I16:
    case DType::I32:
    case DType::I64: return kDLInt;
    case DType::U4:
    case DType::U8: return kDLUInt;
    case DType::F16:
    case DType::F32:
    case DType::F64: return kDLFloat;
    case DType::BF16: return kDLBfloat;
    case DType::C64:
    case DType::C128: return kDLComplex;
    case DType::F8E4M3: return float8_e4m3fn_code;
    case DType::F8E5M2: return float8_e5m2_code;
    case DType::F8E8M0: return float8_e8m0fnu_code;
    case DType::F4E2M1: return float4_e2m1fn_code;
    case DType::F6E2M3: return float6_e2m3fn_code;
    case DType::F6E3M2: return float6_e3m2fn_code;
  }
  FW_BUG("no dtype has the number {}", static_cast<int>(dtype));
}

/// The dtypes of each DLPack type code. The table is built when the library loads, since a fork
/// could interrupt a lazy initialization.
const auto* const by_code = [] {
  auto* table = new std::array<llvm::SmallVector<DType, 8>, UINT8_MAX + 1>;
  for (const DType dtype : allDTypes()) (*table)[typeCodeOf(dtype)].push_back(dtype);
  return table;
}();

DType dtypeFrom(DLDataType type) {
  // Every argument of every call comes through here, so only those of its code are tried.
  for (const DType dtype : (*by_code)[type.code]) {
    if (type.bits == bitsOf(dtype) && (type.lanes == 1 || type.lanes == packingUnit(dtype)))
      return dtype;
  }
  throwUserError(
      "the DLPack type (code {}, bits {}, lanes {}) is not supported; convert the tensor to "
      "another, such as i32 or f32",
      type.code, type.bits, type.lanes);
}

Place placeFrom(DLDevice device) {
  switch (device.device_type) {
    case kDLCPU:
    case kDLCUDAHost: return Place::cpu();
    case kDLCUDA:
    case kDLCUDAManaged: return Place::cuda(device.device_id);
    default:
      throwUserError("DLPack device type {} is not supported; move the tensor to the CPU or CUDA",
                     static_cast<int>(device.device_type));
  }
}

}  // namespace

Tensor Tensor::fromDLPack(const DLTensor& tensor) {
  if (tensor.ndim < 0 || tensor.ndim > max_rank)
    throwUserError("a DLPack tensor has rank {}, which is outside 0 to {}", tensor.ndim, max_rank);
  if (tensor.ndim > 0 && tensor.shape == nullptr)
    throwUserError("a DLPack tensor of rank {} has a null shape", tensor.ndim);

  std::vector<int64_t> shape(tensor.shape, tensor.shape + tensor.ndim);
  std::vector<int64_t> strides = tensor.strides == nullptr
                                     ? stridesOf(Layout::RowMajor, shape)
                                     : std::vector(tensor.strides, tensor.strides + tensor.ndim);
  const DType dtype = dtypeFrom(tensor.dtype);
  // PyTorch counts pairs of 4-bit floats, each with its own lanes side by side.
  if (const int lanes = tensor.dtype.lanes; lanes > 1) {
    if (shape.empty() || (shape.back() > 1 && strides.back() != 1))
      throwUserError("a tensor of packed {} needs a contiguous last axis", dtypeName(dtype));
    for (int64_t& stride : strides) stride *= lanes;
    shape.back() *= lanes;
    strides.back() = 1;
  }
  // Null stands for no data, whatever the offset.
  void* data =
      tensor.data == nullptr ? nullptr : static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  return {data, dtype, std::move(shape), std::move(strides), placeFrom(tensor.device)};
}

DLTensor Tensor::toDLPack() const {
  return {
      .data = data_,
      .device = {place_.kind == Place::Kind::Cuda ? kDLCUDA : kDLCPU, place_.index},
      .ndim = static_cast<int>(shape_.size()),
      .dtype = {typeCodeOf(dtype_), static_cast<uint8_t>(bitsOf(dtype_)), 1},
      .shape = const_cast<int64_t*>(shape_.data()),
      .strides = const_cast<int64_t*>(strides_.data()),
      .byte_offset = 0,
  };
}

}  // namespace fusewright
