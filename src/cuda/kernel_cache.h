// Loaded kernels by fingerprint, for the devices that run CUDA source.
#pragma once

#include <mutex>
#include <unordered_map>

#include "cuda/emit.h"
#include "device/device.h"

namespace fusewright {

class KernelCache {
 public:
  using Kernels = std::vector<std::shared_ptr<LoadedKernel>>;

  /// `build` gets the source of each distinct kernel that is not cached, once.
  Kernels load(llvm::ArrayRef<KernelGroup> launches,
               llvm::function_ref<Kernels(llvm::ArrayRef<KernelSource>)> build);

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<LoadedKernel>> loaded_;
};

}  // namespace fusewright
