// ONNX's element types and stored tensors.
#pragma once

#include <filesystem>
#include <optional>

#include "fusewright/tensor.h"

namespace onnx {
class TensorProto;
}

namespace fusewright::onnx {

std::optional<DType> findDType(int64_t type);
/// The dtype for a TensorProto.DataType. Throws UserError if there is none.
DType dtypeFor(int64_t type);
std::string nameOfType(int64_t type);

int elementBytes(DType dtype);
bool isInteger(DType dtype);

/// Reads a stored tensor. External data must lie in the folder of `model`, or below it.
Tensor tensorFrom(const ::onnx::TensorProto& stored, const std::filesystem::path& model);

}  // namespace fusewright::onnx
