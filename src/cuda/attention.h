// An attention kernel's pieces as lambdas, for the skeletons that build on runtime/attention.cuh.
#pragma once

#include "cuda/source_writer.h"

namespace fusewright {

/// How the emitter of all kernels writes a statement, and reads a variable.
struct StatementSpelling {
  llvm::function_ref<void(const Statement&)> write;
  llvm::function_ref<Expression(int)> read;
};

void emitAttention(const Kernel& kernel, SourceWriter& out, StatementSpelling statements);

}  // namespace fusewright
