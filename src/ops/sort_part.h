// The Sort primitive, which the public API offers only as pairs of results.
#pragma once

#include "fusewright/builder.h"

namespace fusewright {

/// A position and a sign then fit the lower half of a 64-bit key.
constexpr int64_t max_sorted_row = int64_t{1} << 30;

/// One Sort node, with no promotion: the first `length` elements (part 0) or positions (part 1).
Value sortPart(const Value& x, const Extent& length, int axis, int part, bool descending,
               bool stable);

}  // namespace fusewright
