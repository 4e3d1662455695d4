// Chooses the memory order of intermediates.
#pragma once

#include "indexing/bound_graph.h"

namespace fusewright {

/// Lays out each computed value densely, with its axes in the order of the inputs that it comes
/// from, so that a cut through channels-last data costs no transpose. The inputs' strides are set.
void followInputLayouts(BoundGraph& bound);

}  // namespace fusewright
