// The in-memory cache of the kernels that a device has loaded.
#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <unordered_map>

#include "cache/compilation.h"

namespace fusewright {

/// The first thread that asks for a kernel *claims* its entry, makes the kernel, and *settles* the
/// entry with the kernel or an error. Other threads wait for that. The lock is never held while a
/// kernel is compiled, loaded or freed. Use the cache only on library threads, so that no fork
/// comes between a claim and its settling.
class KernelCache {
 public:
  using Kernels = std::vector<std::shared_ptr<LoadedKernel>>;
  /// Loads a binary onto the device. It may run on any thread.
  using Loader = llvm::function_ref<std::shared_ptr<LoadedKernel>(const Binary&)>;

  /// Beyond `capacity` it evicts the least recently used kernels. A plan that holds an evicted
  /// kernel can still launch it.
  explicit KernelCache(size_t capacity = 4096) : capacity_(capacity) {}

  /// Makes the kernels that nobody has asked for, and waits for those that others are making. A
  /// failure is thrown to all who wait for that kernel, and the next caller tries again.
  Kernels load(llvm::ArrayRef<Compilation> compilations, Loader loader);

 private:
  /// An entry with neither a kernel nor an error is claimed, and not yet settled.
  struct Entry {
    std::string key;
    std::shared_ptr<LoadedKernel> kernel;
    std::exception_ptr error;

    bool isSettled() const { return kernel || error; }
  };
  using Entries = std::list<std::shared_ptr<Entry>>;

  Kernels tryToLoad(llvm::ArrayRef<Compilation> compilations, Loader loader);
  /// Returns the key's entry, and whether it is new. The caller must settle a new one.
  std::pair<std::shared_ptr<Entry>, bool> claim(const std::string& key);
  void settle(Entry& entry, std::shared_ptr<LoadedKernel> kernel, std::exception_ptr error);
  std::shared_ptr<LoadedKernel> await(const Entry& entry);
  void evict();

  size_t capacity_;
  std::mutex mutex_;
  std::condition_variable settled_;
  /// The most recently used is first.
  Entries entries_;
  std::unordered_map<std::string_view, Entries::iterator> by_key_;
};

}  // namespace fusewright
