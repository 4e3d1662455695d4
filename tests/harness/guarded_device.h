// The CPU, with memory that faults when a kernel leaves it.
#pragma once

#include "device/device.h"

namespace fusewright {

/// Allocations take turns to start right after a forbidden page, and to end right before one.
class GuardedDevice final : public Device {
 public:
  explicit GuardedDevice(Device& cpu) : cpu_(cpu) {}

  const DeviceInfo& info() const override { return cpu_.info(); }
  Place place() const override { return cpu_.place(); }
  std::vector<std::shared_ptr<LoadedKernel>> load(llvm::ArrayRef<KernelGroup> launches) override {
    return cpu_.load(launches);
  }
  /// Releasing it fails the test if a kernel wrote beside it.
  std::shared_ptr<void> allocate(int64_t bytes, Stream stream) override;
  std::shared_ptr<int32_t> allocateFlag() override { return cpu_.allocateFlag(); }
  void copy(void* to, const void* from, int64_t bytes, Stream stream) override {
    cpu_.copy(to, from, bytes, stream);
  }
  void synchronize(Stream /*stream*/) override {}

 private:
  Device& cpu_;
};

}  // namespace fusewright
