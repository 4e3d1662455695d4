// What compiling has cost the process, and what the kernel caches have saved it.
#pragma once

#include <cstdint>

#include "fusewright/error.h"

namespace fusewright {

/// Kernels are looked up when a call is planned. A call that reuses a plan counts nothing.
struct Counters {
  int64_t kernels_compiled = 0;
  int64_t memory_hits = 0;
  int64_t disk_hits = 0;
  /// Summed over the threads that compile.
  double compile_seconds = 0;
};

/// Since the process started, for all devices.
FUSEWRIGHT_API Counters counters();

}  // namespace fusewright
