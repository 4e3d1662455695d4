// Turns a model into one fusion.
#pragma once

#include "onnx/item.h"
#include "onnx/source.h"

namespace fusewright::onnx {

/// What a fusion may assume about one input, beyond what the model declares.
struct Assumption {
  std::optional<Shape> shape;
  /// On the CPU.
  std::optional<Tensor> elements;
};

/// There is an assumption for each input. Throws NeedsCall if they are not enough.
Fusion importModel(const Source& source, const std::vector<Assumption>& assumptions);

}  // namespace fusewright::onnx
