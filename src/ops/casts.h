// Conversions between dtypes, spelled in primitive casts.
#pragma once

#include "ops/graph_builder.h"

namespace fusewright {

/// The conversion of type promotion: a host scalar stays one if the dtype allows.
Value convert(GraphBuilder& builder, const Value& x, DType dtype);
/// The same, for a value that is no literal.
Value convert(const Value& x, DType dtype);

/// `cast`, for a value that may be a literal.
Value castToTensor(GraphBuilder& builder, const Value& x, DType dtype);

/// The largest finite value of a float dtype.
double largestFinite(DType dtype);

}  // namespace fusewright
