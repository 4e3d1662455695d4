// An NVIDIA GPU, through its primary context, which PyTorch and the CUDA runtime use too.
#pragma once

#include "cache/kernel_cache.h"
#include "cuda/driver.h"
#include "cuda/gpu_memory.h"
#include "cuda/spare_blocks.h"

namespace fusewright {

class CudaDevice final : public Device {
 public:
  /// Throws DeviceError if there is no driver or no GPU.
  static int count();
  /// There is one object for each GPU, which lasts until the process ends.
  static CudaDevice& get(int index);

  const DeviceInfo& info() const override { return info_; }
  Place place() const override { return Place::cuda(index_); }
  CUcontext context() const { return context_; }

  KernelCache::Kernels load(llvm::ArrayRef<KernelGroup> launches) override;
  /// The module stays until the process ends, and equal binaries share it. Queued work or a
  /// captured graph may use it at any time, and each way to wait for all of a context's work would
  /// break a capture on another thread.
  std::shared_ptr<LoadedKernel> loadBinary(const Binary& binary) override;
  std::unique_ptr<LoadedProduct> loadProduct(const Product& product) override;
  std::function<double()> timed(llvm::function_ref<void()> enqueue, Stream stream) override;
  bool isBeingCaptured(Stream stream) override;
  bool canReplayOn(Stream stream) override { return !isBeingCaptured(stream); }
  std::unique_ptr<Recording> record(llvm::function_ref<void(Stream)> enqueue) override;
  std::shared_ptr<void> allocate(int64_t bytes, Stream stream) override;
  std::shared_ptr<void> allocateForAllStreams(int64_t bytes) override;
  std::shared_ptr<int32_t> allocateHostWords(size_t count) override;
  void copy(void* to, const void* from, int64_t bytes, Stream stream) override;
  void synchronize(Stream stream) override;

  /// Like `copy`, but does not wait for the copy to finish.
  void enqueueCopy(void* to, const void* from, int64_t bytes, Stream stream);

 private:
  explicit CudaDevice(int index);

  /// Gives the block back to the driver. False if a capture forbids that now.
  bool release(const SpareBlocks::Block& block, CUstream stream);

  int index_;
  DeviceInfo info_;
  CUcontext context_ = nullptr;
  GpuMemory memory_;
  SpareBlocks spares_;
  KernelCache cache_;
  std::mutex modules_mutex_;
  /// The loaded kernels, by the digests of their binaries.
  std::unordered_map<std::string, std::shared_ptr<LoadedKernel>> modules_;
};

}  // namespace fusewright
