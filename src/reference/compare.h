// Compares a result with the reference evaluator's.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fusewright/tensor.h"

namespace fusewright {

struct Graph;

enum class Match : uint8_t {
  /// The same bits, except that any NaN matches any NaN.
  Exact,
  /// Floats may differ by a few roundings of their dtype, relative to the element plus the
  /// tensor's root mean square. NaNs, infinities, integers and bools still match exactly.
  Close,
};

/// Says how two CPU tensors differ (dtype, shape, or the first element and how many), if they do.
/// A `precision` coarser than the tensors' dtype sets the size of a rounding for Close.
std::optional<std::string> firstDifference(const Tensor& got, const Tensor& want, Match match,
                                           std::optional<DType> precision = std::nullopt);

/// For each output, the coarsest float that an inexact value was rounded to on the way there.
/// An f32 result of a bf16 softmax, say, may rightly be off by a rounding of bf16. An output
/// has none if no inexact op feeds it, and then it matches the reference exactly.
std::vector<std::optional<DType>> outputPrecisions(const Graph& graph);

}  // namespace fusewright
