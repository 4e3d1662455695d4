// ONNX's element types and stored tensors.
#pragma once

#include <filesystem>
#include <optional>
#include <span>

#include "fusewright/tensor.h"

namespace onnx {
class TensorProto;
}

namespace fusewright::onnx {

std::optional<DType> findDType(int64_t type);
/// The dtype for a TensorProto.DataType. Throws UserError if there is none.
DType dtypeFor(int64_t type);
std::string nameOfType(int64_t type);

/// An integer type that has no dtype, such as int4. Only quantized tensors may have one, apart from
/// those of unsigned_ops.h.
struct NarrowType {
  /// The wider dtype that holds its elements.
  DType holder;
  int64_t least;
  /// For uint64 it is -1, which has the same bits.
  int64_t greatest;
};
std::optional<NarrowType> findNarrowType(int64_t type);
/// The attribute that gives the type of a Constant node whose value has a NarrowType.
constexpr const char* narrow_type_attribute = "narrow type";

int elementBytes(DType dtype);
bool isInteger(DType dtype);
/// The memory of a row-major CPU tensor.
std::span<const char> bytesOf(const Tensor& dense);

/// Reads a stored tensor. External data must lie in the folder of `model`, or below it. That
/// path is empty for a model that came from memory.
Tensor tensorFrom(const ::onnx::TensorProto& stored, const std::filesystem::path& model);

}  // namespace fusewright::onnx
