// What rewrites need to know of the product nodes.
#pragma once

#include "ops/graph_builder.h"

namespace fusewright {

/// With `widen`, the result of narrower floats is f32, and that of i8 is i32. The two 8-bit floats
/// may then be mixed.
Value matmulWith(const Value& a, const Value& b, const OptionalValue& bias, MatmulOptions options,
                 bool widen = false);

/// The product's value as a sum over broadcast operands, which any back end can generate.
Value writeOutProduct(const Node& product, llvm::ArrayRef<Value> operands);

/// A product's bias, shaped so that it broadcasts to the result.
Value alignedBias(const Node& product, const Value& bias);

}  // namespace fusewright
