// States some of a model's named dimensions in terms of others.
#pragma once

#include "onnx/source.h"

namespace fusewright::onnx {

/// Replaces each size of `definitions` in the shapes of the inputs and the outputs. A definition
/// is arithmetic on the other sizes, such as "past + length".
void relateSizes(Source& source, const std::map<std::string, std::string>& definitions);

/// Checks the input's extents that are such arithmetic. A size that `sizes` lacks is solved for, as
/// the length of a cache in place is from that of the mask.
void solveStatedSizes(const TensorInfo& input, const Tensor& tensor, Sizes& sizes);

}  // namespace fusewright::onnx
