// Segments a program, and decides which in-place outputs can safely be written straight into their
// inputs.
#pragma once

#include "plan/argument_facts.h"
#include "plan/program.h"
#include "segment/segmenter.h"

namespace fusewright {

/// A kernel writes straight into an input only if nothing later reads the old value, and the kernel
/// reads each element solely where it writes it. On a CPU, no check may come later either. Other
/// in-place outputs go to a buffer of their own, and a last segment copies them. Sets the outputs'
/// storage in `bound` to match.
Segmentation segmentProgram(const Program& program, BoundGraph& bound,
                            llvm::ArrayRef<ArgumentFacts> arguments, const DeviceInfo& device);

}  // namespace fusewright
