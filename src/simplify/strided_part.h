// Takes every n-th element of a value before the ops that compute it, and not after them.
#pragma once

#include "ops/graph_builder.h"

namespace fusewright {

/// The elements `first`, `first` + `step`, ... along an axis, whose constant extent is a multiple
/// of `step`. `first` is less than `step`. The elementwise ops, gathers and views that make `x` are
/// added again for just those elements, so a part of a stack needs only one of its pieces.
Value stridedPart(const Value& x, int axis, int64_t first, int64_t step);

}  // namespace fusewright
