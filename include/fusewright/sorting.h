// Ops that depend on the order of elements, for the builder of builder.h. docs/ops.md describes
// them. They behave as their namesakes in PyTorch, and positions are i64.
#pragma once

#include <utility>

#include "fusewright/builder.h"

namespace fusewright {

/// For each of `values`, the number of elements of `sorted` that are less than it or, with `right`,
/// that are not greater. `sorted` ascends along its last axis. It has rank 1, or else the other
/// extents of `values`.
FUSEWRIGHT_API Value searchsorted(const Value& sorted, const Value& values, bool right = false);

/// The greatest or the least element so far along the axis, and the last position that has it. A
/// NaN wins.
FUSEWRIGHT_API std::pair<Value, Value> cummax(const Value& x, int axis);
FUSEWRIGHT_API std::pair<Value, Value> cummin(const Value& x, int axis);
/// log(cumsum(exp(x))), without overflow.
FUSEWRIGHT_API Value logcumsumexp(const Value& x, int axis);

}  // namespace fusewright
