// States some of a model's named dimensions in terms of others.
#pragma once

#include "onnx/source.h"

namespace fusewright::onnx {

/// Replaces each size of `definitions` in the shapes of the inputs and the outputs. A definition
/// is arithmetic on the other sizes, such as "past + length".
void relateSizes(Source& source, const std::map<std::string, std::string>& definitions);

}  // namespace fusewright::onnx
