// Compares a result with the reference evaluator's.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fusewright/tensor.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLFunctionalExtras.h"

namespace fusewright {

struct Graph;
struct ProductVariant;

enum class Match : uint8_t {
  /// The same bits, except that any NaN matches any NaN.
  Exact,
  /// Floats may differ by a few roundings of their dtype, relative to the element plus the
  /// tensor's root mean square. NaNs, infinities, integers and bools still match exactly.
  Close,
};

/// How far a kernel's output may rightly be from the reference evaluator's.
struct Leeway {
  /// The coarsest float that an inexact value was rounded to on the way. An f32 result of a bf16
  /// softmax, say, may be off by a rounding of bf16. None if no inexact op feeds the output.
  std::optional<DType> precision;
  /// An inexact value decides a comparison, a position or a whole number, so a near tie may go
  /// either way. One element in a thousand may then be anything.
  bool has_ties = false;
  /// An element may also be off by twice as much as random errors in the last bits of the products
  /// move it. A softmax amplifies the error of a large score, and the terms of a weighted sum may
  /// cancel, so no fixed tolerance suits a fused attention.
  bool allows_product_noise = false;
  /// A fused attention may skip masked keys, so an element may be what the graph gives if a value
  /// with no weight does not count even where it is not finite.
  bool skips_masked_values = false;

  Match match() const { return precision ? Match::Close : Match::Exact; }
  bool operator==(const Leeway&) const = default;
};

/// The leeway of each of the graph's outputs.
std::vector<Leeway> leewayOf(const Graph& graph);

/// Says how two CPU tensors differ (dtype, shape, or the first element and how many), if they do.
std::optional<std::string> firstDifference(const Tensor& got, const Tensor& want, Match match,
                                           const Leeway& leeway = {});

/// Compares each output of a graph as `firstDifference` does, and also honours
/// `allows_product_noise` and `skips_masked_values`. For those it calls `evaluate`, which computes
/// all the outputs again, but only if an output differs from `want`.
std::vector<std::optional<std::string>> differencesOf(
    llvm::ArrayRef<Tensor> got, llvm::ArrayRef<Tensor> want, llvm::ArrayRef<Leeway> leeways,
    llvm::function_ref<std::vector<Tensor>(const ProductVariant&)> evaluate);

}  // namespace fusewright
