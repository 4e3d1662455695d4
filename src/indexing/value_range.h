// Bounds on the elements of an integer value, which follow from the ops that compute it.
#pragma once

#include <optional>

#include "indexing/bound_graph.h"

namespace fusewright {

/// Both ends are inclusive, and hold in every call of the plan. A bool counts as 0 or 1.
struct ValueRange {
  std::optional<Quantity> low;
  std::optional<Quantity> high;

  /// The value of all elements, if the ends meet.
  std::optional<Quantity> exact() const { return low == high ? low : std::nullopt; }
  bool isTrue() const { return low && low->lowest() >= 1; }
  bool isIndexBelow(Quantity extent) const {
    return low && high && low->lowest() >= 0 && isAlwaysLess(*high, extent);
  }
};

ValueRange rangeOf(const BoundGraph& bound, NodeId id);

}  // namespace fusewright
