// This machine's CPU, which runs kernels that LLVM compiles in the process.
#pragma once

#include "cache/kernel_cache.h"
#include "cpu/target.h"

namespace fusewright {

class CpuDevice final : public Device {
 public:
  /// The machine must be able to run the target's code.
  explicit CpuDevice(cpu::Target target);

  const cpu::Target& target() const { return target_; }
  const DeviceInfo& info() const override { return info_; }
  Place place() const override { return Place::cpu(); }

  /// On a CPU each launch has one kernel, and has finished when `launch` returns.
  std::vector<std::shared_ptr<LoadedKernel>> load(llvm::ArrayRef<KernelGroup> launches) override;
  /// Each call links a new copy of the code, which is unloaded when its last owner goes.
  std::shared_ptr<LoadedKernel> loadBinary(const Binary& binary) override;
  std::unique_ptr<LoadedProduct> loadProduct(const Product& product) override;
  bool runs(const Architecture& architecture) const override {
    return cpu::hostRuns(architecture.name, architecture.features);
  }
  std::shared_ptr<void> allocate(int64_t bytes, Stream stream) override;
  std::shared_ptr<int32_t> allocateHostWords(size_t count) override {
    const auto words = std::make_shared<std::vector<int32_t>>(count);
    return {words, words->data()};
  }
  void copy(void* to, const void* from, int64_t bytes, Stream stream) override;
  void synchronize(Stream /*stream*/) override {}

 private:
  cpu::Target target_;
  DeviceInfo info_;
  KernelCache cache_;
};

}  // namespace fusewright
