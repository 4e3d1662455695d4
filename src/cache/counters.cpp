#include "fusewright/counters.h"

#include "cache/tally.h"

namespace fusewright {

Counters counters() {
  return {.kernels_compiled = tally.kernels_compiled,
          .memory_hits = tally.memory_hits,
          .disk_hits = tally.disk_hits,
          .compile_seconds = static_cast<double>(tally.compile_nanoseconds) * 1e-9};
}

}  // namespace fusewright
