// Compares a result with the reference evaluator's.
#pragma once

#include <optional>
#include <string>

#include "fusewright/tensor.h"

namespace fusewright {

enum class Match : uint8_t {
  /// The same bits, except that any NaN matches any NaN.
  Exact,
  /// Floats may differ by a few roundings of their dtype, relative to the element plus the
  /// tensor's root mean square. NaNs, infinities, integers and bools still match exactly.
  Close,
};

/// Says how two CPU tensors differ (dtype, shape, or the first element and how many), if they do.
std::optional<std::string> firstDifference(const Tensor& got, const Tensor& want, Match match);

}  // namespace fusewright
