// Connects a matmul's epilogue to its main loop in runtime/tiles/.
#pragma once

#include "cuda/source_writer.h"

namespace fusewright {

/// Writes the epilogue as a lambda, the constants of the schedule, and the call of the main loop.
/// `write_body` writes the statements of an ordinary kernel.
void emitMatmulProgram(const Kernel& kernel, SourceWriter& out,
                       llvm::function_ref<void()> write_body);

}  // namespace fusewright
