// A tensor whose elements are known while importing.
#pragma once

#include "support/weight.h"

namespace fusewright::onnx {

/// It holds a Weight and not a Tensor, so that all imports share the weight's other forms, and the
/// model's graph does not keep alive the elements that such a form has replaced.
class Constant {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): it is the same value.
  Constant(const Tensor& elements) : weight_(std::make_shared<const Weight>(elements)) {}

  DType dtype() const { return weight_->dtype(); }
  const std::vector<int64_t>& shape() const { return weight_->shape(); }
  int64_t numel() const { return weight_->numel(); }
  /// They are row-major.
  Tensor elements() const { return weight_->elements(); }
  const WeightRef& weight() const { return weight_; }

 private:
  WeightRef weight_;
};

}  // namespace fusewright::onnx
