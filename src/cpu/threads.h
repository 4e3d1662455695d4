// Shares blocks among OpenMP's threads, which PyTorch uses too.
#pragma once

#include <cstdint>

#include "llvm/ADT/STLFunctionalExtras.h"

namespace fusewright::cpu {

/// What OMP_NUM_THREADS or torch.set_num_threads allows the calling thread.
int threadCount();

/// The same, for a library that asks OpenMP itself, which then gives it that answer.
int prepareThreadsForLibrary();

/// Gives each of at most `wanted` threads one stretch of [0, `blocks`), and waits for them.
void shareBlocks(int64_t blocks, int64_t wanted,
                 llvm::function_ref<void(int64_t first, int64_t end)> run);

/// The calling thread's own memory for a kernel's arrays, aligned to a cache line. It lasts until
/// that thread's next call.
void* scratchMemory(int64_t bytes) noexcept;

}  // namespace fusewright::cpu
