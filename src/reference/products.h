// Evaluates products and contractions, with sums in f64.
#pragma once

#include "fusewright/tensor.h"
#include "ir/graph.h"
#include "llvm/ADT/ArrayRef.h"

namespace fusewright {

/// Another way to evaluate products, which tells a check how far a right result may be off.
struct ProductVariant {
  /// Unless it is 0, each element of a matrix product and of its operands gets a random relative
  /// error of up to the machine epsilon of its dtype. So does each element of a convolution.
  uint64_t noise_seed = 0;
  /// A zero in a matmul's left operand makes its term zero, even beside an infinity or a NaN. That
  /// is what skipping a masked key does to its value.
  bool skips_zero_weights = false;
};

/// `result` is dense and row-major.
void evaluateProduct(const Node& node, llvm::ArrayRef<Tensor> operands, const Tensor& result,
                     const ProductVariant& variant = {});
/// Returns whether all the ends are valid.
bool evaluateGroupedMatmul(const Node& node, llvm::ArrayRef<Tensor> operands, const Tensor& result,
                           const ProductVariant& variant);
void evaluateBlockScaledMatmul(const Node& node, llvm::ArrayRef<Tensor> operands,
                               const Tensor& result, const ProductVariant& variant);
void evaluateAttention(const Node& node, llvm::ArrayRef<Tensor> operands, const Tensor& result,
                       const ProductVariant& variant);

}  // namespace fusewright
