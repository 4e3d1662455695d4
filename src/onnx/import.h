// Turns a model into one fusion.
#pragma once

#include "onnx/item.h"
#include "onnx/source.h"

namespace fusewright::onnx {

/// What a fusion may assume about one input, beyond what the model declares.
struct Assumption {
  std::optional<Shape> shape;
  /// The input's elements, on the CPU.
  std::optional<Tensor> elements;
};

/// Builds the model's fusion. `assumptions` has an entry for each input. Throws NeedsCall if an op
/// needs to know more than they say.
Fusion importModel(const Source& source, const std::vector<Assumption>& assumptions);

}  // namespace fusewright::onnx
