// The CPU, with memory that faults when a kernel leaves it.
#pragma once

#include "device/product.h"

namespace fusewright {

/// By its size, an allocation starts right after a forbidden page or ends right before one.
class GuardedDevice final : public Device {
 public:
  explicit GuardedDevice(Device& cpu) : cpu_(cpu) {}

  const DeviceInfo& info() const override { return cpu_.info(); }
  Place place() const override { return cpu_.place(); }
  /// The kernels run on the calling thread, so that a fault can be thrown as a DeviceError.
  std::vector<std::shared_ptr<LoadedKernel>> load(llvm::ArrayRef<KernelGroup> launches) override;
  std::shared_ptr<LoadedKernel> loadBinary(const Binary& binary) override;
  std::unique_ptr<LoadedProduct> loadProduct(const Product& product) override {
    return cpu_.loadProduct(product);
  }
  /// Releasing it fails the test if a kernel wrote beside it.
  std::shared_ptr<void> allocate(int64_t bytes, Stream stream) override;
  std::shared_ptr<int32_t> allocateHostWords(size_t count) override {
    return cpu_.allocateHostWords(count);
  }
  void copy(void* to, const void* from, int64_t bytes, Stream stream) override {
    cpu_.copy(to, from, bytes, stream);
  }
  void synchronize(Stream /*stream*/) override {}

 private:
  Device& cpu_;
};

}  // namespace fusewright
