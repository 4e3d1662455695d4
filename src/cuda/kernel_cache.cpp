#include "cuda/kernel_cache.h"

namespace fusewright {

KernelCache::Kernels KernelCache::load(
    llvm::ArrayRef<KernelGroup> launches,
    llvm::function_ref<Kernels(llvm::ArrayRef<KernelSource>)> build) {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> keys;
  std::unordered_map<std::string, size_t> missing;
  std::vector<KernelSource> sources;
  for (const KernelGroup& kernels : launches) {
    const std::string& key = keys.emplace_back(fingerprint(kernels));
    if (!loaded_.contains(key) && missing.try_emplace(key, sources.size()).second)
      sources.push_back(emitCuda(kernels));
  }
  const Kernels built = build(sources);
  for (const auto& [key, number] : missing) loaded_[key] = built[number];

  Kernels result;
  for (const std::string& key : keys) result.push_back(loaded_[key]);
  return result;
}

}  // namespace fusewright
