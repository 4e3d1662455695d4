// Numbers as integer *keys*, which compare as the numbers do. Among floats, -0 is below +0, and all
// NaNs have one key, which is the greatest.
#pragma once

#include "ops/graph_builder.h"

namespace fusewright {

/// The keys are i64 for a dtype of 64 bits, and otherwise i32.
Value keysOf(const Value& x);
/// The numbers of `dtype` that have these keys.
Value numbersOf(const Value& keys, DType dtype);
/// How many bits the keys of a dtype need, with their sign.
int keyBitsOf(DType dtype);

}  // namespace fusewright
