// Shares blocks among OpenMP's threads, which PyTorch uses too.
#pragma once

#include <cstdint>

#include "llvm/ADT/STLFunctionalExtras.h"

namespace fusewright::cpu {

/// How many threads OMP_NUM_THREADS or torch.set_num_threads allows the calling thread.
int threadCount();

/// Returns threadCount(), and makes OpenMP give the same answer to a library that asks it directly.
int prepareThreadsForLibrary();

/// Gives each of at most `wanted` threads one contiguous range of [0, `blocks`), and waits for
/// them.
void shareBlocks(int64_t blocks, int64_t wanted,
                 llvm::function_ref<void(int64_t first, int64_t end)> run);

/// Thread-local memory for a kernel's arrays, aligned to a cache line. It lasts until the same
/// thread calls this again.
void* scratchMemory(int64_t bytes) noexcept;

}  // namespace fusewright::cpu
