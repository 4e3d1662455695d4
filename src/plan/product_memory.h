// Decides where the operands and results of products lie, so that few of them are copied.
#pragma once

#include "indexing/bound_graph.h"
#include "plan/program.h"

namespace fusewright {

/// What kernels must write to memory, once the copies that are not needed are left out. All other
/// values have their layouts already. It may be called again when one of those has changed.
std::vector<NodeId> placeProducts(const Program& program, BoundGraph& bound,
                                  const DeviceInfo& device);

}  // namespace fusewright
