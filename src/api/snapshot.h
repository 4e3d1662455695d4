// Stores a traced fusion for a cache. Unlike .fuse text it gives back the very same graph, with the
// user's source lines, so that its kernels are found in the disk cache. Only this release reads it.
#pragma once

#include "fusewright/fusion.h"

namespace fusewright {

/// The fusion must have no weights.
FUSEWRIGHT_API std::string snapshotOf(const Fusion& fusion);
FUSEWRIGHT_API Fusion restoreFusion(const std::string& snapshot);

}  // namespace fusewright
