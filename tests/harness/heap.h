// Counts this thread's calls to operator new, and makes one of them fail.
#pragma once

#include <cstdint>

namespace fusewright {

struct Heap {
  int64_t allocations = 0;
  /// The allocation that takes the count to this throws std::bad_alloc.
  int64_t failing = -1;
};

/// Allocations with an alignment, as of LLVM's tables, are left alone: those cannot survive a
/// throw.
inline thread_local Heap heap;

}  // namespace fusewright
