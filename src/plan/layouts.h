// Chooses the memory order of intermediates.
#pragma once

#include "indexing/bound_graph.h"

namespace fusewright {

/// Lays out each computed value densely, with its axes in the order of the inputs that it comes
/// from. An intermediate between two kernels on channels-last data is then channels-last too, and
/// costs no transpose. The inputs' strides must be set already.
void followInputLayouts(BoundGraph& bound);

}  // namespace fusewright
