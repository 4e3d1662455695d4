// Scatters that accumulate, for the builder of builder.h. docs/ops.md describes them.
#pragma once

#include <cstdint>

#include "fusewright/builder.h"

namespace fusewright {

enum class ScatterReduction : uint8_t { Sum, Prod, Mean, Amax, Amin };

/// x, with each element of `source` combined into the one that `gather` or `indexSelect` would
/// read. Without `include_self`, an element that receives anything leaves its old value out. A call
/// gives the same bits every time.
FUSEWRIGHT_API Value scatterReduce(const Value& x, int axis, const Value& index,
                                   const Value& source,
                                   ScatterReduction reduction = ScatterReduction::Sum,
                                   bool include_self = true);
FUSEWRIGHT_API Value indexReduce(const Value& x, int axis, const Value& index, const Value& source,
                                 ScatterReduction reduction = ScatterReduction::Sum,
                                 bool include_self = true);

}  // namespace fusewright
