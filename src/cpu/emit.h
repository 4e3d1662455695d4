// Kernel IR to LLVM IR.
#pragma once

#include "cpu/code.h"
#include "lower/kernel.h"

namespace fusewright::cpu {

/// Unfinished code that runs a stretch of the kernel's blocks. It holds none of the user's names,
/// so kernels that differ only in those, or in their parameters' values, have equal text.
std::unique_ptr<Code> emitLlvm(const Kernel& kernel, const Target& target);

}  // namespace fusewright::cpu
