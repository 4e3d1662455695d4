// Counts the calls to operator new, and makes one of them fail. It covers all threads, since a call
// is planned on a thread of the library's.
#pragma once

#include <atomic>
#include <cstdint>

namespace fusewright {

struct Heap {
  std::atomic<int64_t> allocations = 0;
  /// The allocation that takes the count to this throws std::bad_alloc.
  std::atomic<int64_t> failing = -1;
};

/// Allocations with an alignment, as of LLVM's tables, are left alone: those cannot survive a
/// throw.
inline Heap heap;

}  // namespace fusewright
