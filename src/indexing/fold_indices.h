// Turns integer arithmetic on indices into index expressions.
#pragma once

#include "indexing/iteration_space.h"

namespace fusewright {

/// The operation's value as an expression, if it is an index or a number that the plan knows.
std::optional<IndexExpr> asIndex(const BoundGraph& bound, const Operation& operation);

/// An Index or a Constant with the value of an elementwise operation, if there is one. Its operands
/// are those of `space`.
std::optional<Operation> foldElementwise(const BoundGraph& bound, const IterationSpace& space,
                                         const Operation& operation);

}  // namespace fusewright
