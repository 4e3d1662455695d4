// The numbers behind counters(), which any thread may add to.
#pragma once

#include <atomic>
#include <cstdint>

namespace fusewright {

struct Tally {
  std::atomic<int64_t> kernels_compiled = 0;
  std::atomic<int64_t> memory_hits = 0;
  std::atomic<int64_t> disk_hits = 0;
  std::atomic<int64_t> compile_nanoseconds = 0;
};

inline constinit Tally tally;

}  // namespace fusewright
