// Writes the pieces of a thin matmul, and the call of runtime/tiles/matmul_thin.cuh.
#pragma once

#include "cuda/pieces.h"

namespace fusewright {

void emitThinMatmul(const Kernel& kernel, SourceWriter& out, StatementSpelling statements);

}  // namespace fusewright
