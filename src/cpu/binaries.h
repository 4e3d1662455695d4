// Compiles kernels to object files, for a chip that need not be this machine's.
#pragma once

#include "cache/compilation.h"
#include "cpu/target.h"

namespace fusewright::cpu {

/// A cache key and a way to compile for each launch. The target must outlive them.
std::vector<Compilation> cpuCompilations(llvm::ArrayRef<KernelGroup> launches,
                                         const Target& target);

/// A binary for each launch, from the disk cache or compiled in parallel. Equal ones compile once.
std::vector<Binary> compileForCpu(llvm::ArrayRef<KernelGroup> launches, const Target& target);

}  // namespace fusewright::cpu
