// Asks the driver how many blocks a cluster can have.
#pragma once

#include "cuda/driver.h"
#include "schedule/device_info.h"

namespace fusewright {

/// The largest power of two, up to 16, for which a cluster runs even if each block fills an SM.
/// The GPU must have clusters. This needs no NVRTC.
int queryLargestCluster(CUcontext context, const DeviceInfo& device);

}  // namespace fusewright
