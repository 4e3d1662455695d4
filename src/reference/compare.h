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

/// How far a kernel's output may rightly be from the reference evaluator's.
struct Leeway {
  /// The coarsest float that an inexact value was rounded to on the way. An f32 result of a bf16
  /// softmax, say, may be off by a rounding of bf16. None if no inexact op feeds the output.
  std::optional<DType> precision;
  /// An inexact value decides a comparison, a position or a whole number, so a near tie may go
  /// either way. One element in a thousand may then be anything.
  bool has_ties = false;
  /// A fused attention may skip masked keys, and so the NaNs that the reference gets from them.
  bool skips_nans = false;

  Match match() const { return precision ? Match::Close : Match::Exact; }
  bool operator==(const Leeway&) const = default;
};

/// For each output.
std::vector<Leeway> leewayOf(const Graph& graph);

/// Says how two CPU tensors differ (dtype, shape, or the first element and how many), if they do.
std::optional<std::string> firstDifference(const Tensor& got, const Tensor& want, Match match,
                                           const Leeway& leeway = {});

}  // namespace fusewright
