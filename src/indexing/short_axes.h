// Unrolls the short axes of an iteration space, such as the coordinates of points or the channels
// of pixels. A point of the space then has a whole record, and vectors run across the records.
#pragma once

#include "indexing/iteration_space.h"

namespace fusewright {

/// Unrolls the axes that run through the fields of records, those that a short reduction is
/// broadcast along, and those whose pieces repeat work. Nothing if the space would have too many
/// operations. With `keeps_vector_axes`, an axis that fills whole vectors does not join the records
/// of the axes inside it, so that a vector can run across those.
std::optional<IterationSpace> unrollShortAxes(const BoundGraph& bound, IterationSpace space,
                                              bool keeps_vector_axes);

/// Whether several pieces of a cat along the axis each compute the same value of the graph.
bool piecesRepeatWork(const IterationSpace& space, const Axis& axis);

}  // namespace fusewright
