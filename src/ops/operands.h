// What the builder's ops share: checks on their operands, and the making of nodes.
#pragma once

#include <limits>
#include <string>
#include <string_view>

#include "ops/graph_builder.h"

namespace fusewright {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// For messages: "'x'", or such as "the f32[n, 4] value" if it has no name.
std::string labelOf(const Value& value);

/// The axis, counted from 0.
int checkedAxis(const Value& x, int axis);
/// The same for the position of a new axis, which may follow the last.
int checkedNewAxis(const Value& x, int axis);
/// Counted from 0, in the order given, with no repeats.
Axes checkedAxes(const Value& x, const Axes& axes);
/// The axes that a reduction covers, ascending. No axes means all.
Axes reducedAxes(const Value& x, const Axes& axes);

[[noreturn]] void throwNotForComplex(std::string_view op);
void checkNotComplex(std::string_view op, const Value& x);
void checkFloat(std::string_view op, const Value& x);
void checkRankZero(std::string_view what, const Value& value);

/// A node of x's dtype whose first operand is x, for the caller to complete.
Node nodeFrom(NodeKind kind, const Value& x, Shape shape);

/// The extents of x along `axes`.
Shape extentsAlong(const Value& x, const Axes& axes);

/// Gives a reduction of x over `axes` those axes back, with an extent of 1.
Value restoreAxes(const Value& reduced, const Axes& axes);

}  // namespace fusewright
