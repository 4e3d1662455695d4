// Allocates a GPU's memory from the driver.
#pragma once

#include <mutex>

#include "cuda/driver.h"

namespace fusewright {

/// Stream-ordered allocations come from a pool of its own, which keeps freed memory until an
/// allocation fails. The default pool gives its memory back at each synchronization, and a change
/// to that would affect every other library in the process.
///
/// Any thread may use it, within a HousekeepingScope. A failure throws DeviceError.
class GpuMemory {
 public:
  explicit GpuMemory(int device_index) : device_index_(device_index) {}

  /// Allocates in stream order, for cuMemFreeAsync to free. The stream must not be capturing.
  CUdeviceptr allocateOn(CUstream stream, int64_t bytes);
  /// Allocates at once, for cuMemFree to free.
  CUdeviceptr allocate(int64_t bytes);

 private:
  /// Creates the pool at its first use, since callers with their own allocator never need one.
  CUmemoryPool pool();
  /// Gives the pool's unused memory back to the driver.
  void trim();
  void checkAllocation(CUresult result, int64_t bytes) const;

  int device_index_;
  std::mutex mutex_;
  CUmemoryPool pool_ = nullptr;
};

}  // namespace fusewright
