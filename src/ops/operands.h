// What the builder's ops share: checks on their operands, and the making of nodes.
#pragma once

#include <limits>
#include <string>
#include <string_view>

#include "ops/graph_builder.h"

namespace fusewright {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Names a value in a message: "'x'", or such as "the f32[n, 4] value" if it has no name.
std::string labelOf(const Value& value);

/// The axis, counted from 0. Throws if x has no such axis.
int checkedAxis(const Value& x, int axis);
/// The position of a new axis of x, counted from 0. It may follow the last axis.
int checkedNewAxis(const Value& x, int axis);
/// The axes, counted from 0 and in the order given. Throws if one repeats.
Axes checkedAxes(const Value& x, const Axes& axes);
/// The axes that a reduction covers, ascending. No axes means all.
Axes reducedAxes(const Value& x, const Axes& axes);

[[noreturn]] void throwNotForComplex(std::string_view op);
void checkNotComplex(std::string_view op, const Value& x);
void checkFloat(std::string_view op, const Value& x);
void checkRankZero(std::string_view what, const Value& value);

/// An option of a convolution or a pool is a list with an entry for each of `axes` spatial axes, or
/// with one for all. These give the entry for `axis`, and name the option `what` in errors.
int numberForAxis(std::string_view what, llvm::ArrayRef<int> list, int axis, int axes, int least);
Extent extentForAxis(std::string_view what, const Shape& list, int axis, int axes);

/// A node of x's dtype whose first operand is x, for the caller to complete.
Node nodeFrom(NodeKind kind, const Value& x, Shape shape);

/// The extents of x along `axes`.
Shape extentsAlong(const Value& x, const Axes& axes);

/// Gives a reduction of x over `axes` those axes back, with an extent of 1.
Value restoreAxes(const Value& reduced, const Axes& axes);

/// Appends `count` axes of extent 1, so that x broadcasts along earlier axes of another value.
Value withTrailingAxes(const Value& x, int count);

}  // namespace fusewright
