// Launches to cubins, with no GPU needed. NVRTC is opened only for those that are not on disk.
#pragma once

#include "cache/compilation.h"

namespace fusewright {

/// They refer to the arguments.
std::vector<Compilation> gpuCompilations(llvm::ArrayRef<KernelGroup> launches,
                                         const DeviceInfo& device);

/// A binary for each launch, from the disk cache or compiled in parallel. Equal ones compile once.
std::vector<Binary> compileForGpu(llvm::ArrayRef<KernelGroup> launches, const DeviceInfo& device);

}  // namespace fusewright
