// Translates Kernel IR to LLVM IR.
#pragma once

#include "cpu/code.h"
#include "lower/kernel.h"

namespace fusewright::cpu {

/// A function that runs a range of the kernel's blocks, on which the caller must call `finish`. It
/// holds none of the user's names, so kernels that differ only in those, or in their parameters'
/// values, have equal code.
std::unique_ptr<Code> emitLlvm(const Kernel& kernel, const Target& target);
/// The same for a launch, which the pieces of a cat may share.
std::unique_ptr<Code> emitLlvm(const KernelGroup& launch, const Target& target);

}  // namespace fusewright::cpu
