// A rewrite of a model before it is imported.
#pragma once

#include "onnx/source.h"

namespace fusewright::onnx {

/// Makes one wide product of the linear layers that share their input, as those for queries, keys
/// and values do. That saves launches, and a bias in the product leaves attention plain loads.
void joinLinearLayers(Source& source);

}  // namespace fusewright::onnx
