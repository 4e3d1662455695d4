// Finds the least keys of a row without sorting it.
#pragma once

#include "ops/graph_builder.h"

namespace fusewright {

/// The positions of the `count` least keys along the last axis, as ascending i32. Of equal keys it
/// takes the first. The keys are signed integers of `key_bits` bits.
Value selectLeast(const Value& keys, int key_bits, const Extent& count);

}  // namespace fusewright
