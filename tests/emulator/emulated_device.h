// A Device that runs the CUDA source that NVRTC would get, built by the host compiler with
// AddressSanitizer and UndefinedBehaviorSanitizer. Only runtime/ptx.cuh and hopper.cuh are
// replaced.
#pragma once

#include <map>

#include "cache/kernel_cache.h"
#include "cuda/emit.h"
#include "emulator/arena.h"
#include "harness/process.h"

namespace fusewright::emulator {

/// For one thread at a time, and one in a process.
class EmulatedDevice final : public Device {
 public:
  EmulatedDevice();
  ~EmulatedDevice() override;

  const DeviceInfo& info() const override { return info_; }
  Place place() const override { return Place::cuda(); }

  /// Compiles nothing yet: the first launch builds all kernels loaded by then, in one translation
  /// unit.
  KernelCache::Kernels load(llvm::ArrayRef<KernelGroup> launches) override;
  std::unique_ptr<LoadedProduct> loadProduct(const Product& product) override;
  bool canReplayOn(Stream /*stream*/) override { return true; }
  std::unique_ptr<Recording> record(llvm::function_ref<void(Stream)> enqueue) override;
  std::shared_ptr<void> allocate(int64_t bytes, Stream stream) override;
  std::shared_ptr<int32_t> allocateHostWords(size_t count) override;
  void copy(void* to, const void* from, int64_t bytes, Stream stream) override;
  void synchronize(Stream /*stream*/) override {}

 private:
  class EmulatedKernel;

  /// Returns the number of the kernel.
  size_t addPending(KernelSource source);
  void compilePending();
  /// Throws DeviceError, with the sanitizer's report, if the kernel faults.
  void run(size_t kernel, const Grid& grid, llvm::ArrayRef<char> arguments);

  /// Small, so that small tensors reach the paths for many blocks and long rows.
  DeviceInfo info_{.name = "emulator",
                   .sm_count = 2,
                   .threads_per_sm = 1024,
                   .max_threads_per_block = 256,
                   .dram_bytes_per_ns = 25,
                   .shared_bytes_per_sm = 64 * 1024,
                   .l2_bytes = 16 * 1024,
                   .max_cluster = 4};
  ScratchFolder folder_;
  int arena_file_;
  Launch* launch_ = nullptr;
  /// From the start of each allocation to its end.
  std::map<int64_t, int64_t> allocations_;
  KernelCache cache_;
  std::vector<KernelSource> pending_;
  /// For each kernel that is not pending.
  std::vector<std::string> modules_;
};

}  // namespace fusewright::emulator
