// Conversions between dtypes, spelled in primitive casts.
#pragma once

#include "ops/graph_builder.h"

namespace fusewright {

/// Converts x as type promotion does: a host scalar stays a host scalar if it can have the dtype.
Value convert(GraphBuilder& builder, const Value& x, DType dtype);
/// Converts x in the same way, in the builder of x. So x must not be a literal.
Value convert(const Value& x, DType dtype);

/// Converts x to a tensor, as `cast` does. Here x may be a literal.
Value castToTensor(GraphBuilder& builder, const Value& x, DType dtype);

/// The largest finite value of a float dtype.
double largestFinite(DType dtype);

}  // namespace fusewright
