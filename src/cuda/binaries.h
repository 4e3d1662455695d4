// Compiles kernels to cubins, with no GPU needed. NVRTC is opened only if one is not on disk.
#pragma once

#include "cache/compilation.h"

namespace fusewright {

/// A cache key and a way to compile for each launch. The arguments must outlive them.
std::vector<Compilation> gpuCompilations(llvm::ArrayRef<KernelGroup> launches,
                                         const DeviceInfo& device);

/// A binary for each launch, from the disk cache or compiled in parallel. Equal ones compile once.
std::vector<Binary> compileForGpu(llvm::ArrayRef<KernelGroup> launches, const DeviceInfo& device);

}  // namespace fusewright
