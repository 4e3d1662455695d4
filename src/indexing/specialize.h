// Copies an iteration space, and simplifies it with all that is known about its indices.
//
// Arithmetic on indices becomes index expressions, so a gather by such an index becomes a plain
// load. Masks that always or never hold go away, equal operations become one, and dead ones are
// dropped. None of this applies to a space with products.
#pragma once

#include "indexing/iteration_space.h"

namespace fusewright {

IterationSpace simplifySpace(const BoundGraph& bound, const IterationSpace& space);

/// Drops a short axis. Each operation that varied with it has a copy for each of its positions.
/// No reduction or scan may run along it.
IterationSpace unrollAxis(const BoundGraph& bound, const IterationSpace& space, int axis);

/// The part of a space with no reduction or scan that starts at `start` along one axis.
IterationSpace narrowAxis(const BoundGraph& bound, const IterationSpace& space, int axis,
                          Quantity start, Quantity length);

}  // namespace fusewright
