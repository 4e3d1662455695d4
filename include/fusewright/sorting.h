// Ops that depend on the order of elements, for the builder of builder.h. docs/ops.md describes
// them. They behave as their namesakes in PyTorch, and positions are i64.
#pragma once

#include <utility>

#include "fusewright/builder.h"

namespace fusewright {

/// The elements in order along the axis, and the positions that they had. NaN is the greatest, and
/// equal elements keep their order. Without `stable`, -0 is below +0, which is faster if the
/// positions are not used.
FUSEWRIGHT_API std::pair<Value, Value> sort(const Value& x, int axis = -1, bool descending = false,
                                            bool stable = true);
FUSEWRIGHT_API Value argsort(const Value& x, int axis = -1, bool descending = false);
/// The first k elements of that sort, and their positions.
FUSEWRIGHT_API std::pair<Value, Value> topk(const Value& x, const Extent& k, int axis = -1,
                                            bool largest = true, bool stable = true);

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
