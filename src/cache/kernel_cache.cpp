#include "cache/kernel_cache.h"

#include "cache/tally.h"
#include "support/library_thread.h"

namespace fusewright {

KernelCache::Kernels KernelCache::load(llvm::ArrayRef<Compilation> compilations, Loader loader) {
  while (true) {
    try {
      return tryToLoad(compilations, loader);
    } catch (const Cancelled&) {
      // If the cancelled compile was another caller's, this one goes round again and claims the
      // kernel.
      throwIfCancelled();
    }
  }
}

KernelCache::Kernels KernelCache::tryToLoad(llvm::ArrayRef<Compilation> compilations,
                                            Loader loader) {
  std::vector<std::shared_ptr<Entry>> wanted;
  std::vector<Entry*> claimed;
  std::vector<const Compilation*> missing;
  // Reserve now: if push_back threw after a claim, nobody would settle that entry.
  wanted.reserve(compilations.size());
  claimed.reserve(compilations.size());
  missing.reserve(compilations.size());
  try {
    for (const Compilation& compilation : compilations) {
      const auto [entry, is_new] = claim(compilation.key);
      wanted.push_back(entry);
      if (!is_new) continue;
      claimed.push_back(entry.get());
      missing.push_back(&compilation);
    }
    makeEach(missing,
             {[&](size_t n, const Binary& binary) { settle(*claimed[n], loader(binary), nullptr); },
              [&](size_t n, std::exception_ptr error) { settle(*claimed[n], nullptr, error); }});
  } catch (...) {
    for (Entry* entry : claimed) settle(*entry, nullptr, std::current_exception());
    throw;
  }
  evict();

  // A caller waits only once its own claims are settled, so no two wait for each other.
  Kernels kernels;
  for (const auto& entry : wanted) kernels.push_back(await(*entry));
  tally.memory_hits += std::ssize(wanted) - std::ssize(claimed);
  return kernels;
}

std::pair<std::shared_ptr<KernelCache::Entry>, bool> KernelCache::claim(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = by_key_.find(key); found != by_key_.end()) {
    entries_.splice(entries_.begin(), entries_, found->second);
    return {entries_.front(), false};
  }
  // The splice comes last and cannot throw, so a failed allocation leaves the cache as it was.
  Entries fresh{std::make_shared<Entry>(Entry{key})};
  by_key_.emplace(fresh.front()->key, fresh.begin());
  entries_.splice(entries_.begin(), fresh);
  return {entries_.front(), true};
}

void KernelCache::settle(Entry& entry, std::shared_ptr<LoadedKernel> kernel,
                         std::exception_ptr error) {
  const std::scoped_lock lock(mutex_);
  if (entry.isSettled()) return;
  entry.kernel = std::move(kernel);
  entry.error = std::move(error);
  if (entry.error) entries_.erase(by_key_.extract(entry.key).mapped());
  settled_.notify_all();
}

std::shared_ptr<LoadedKernel> KernelCache::await(const Entry& entry) {
  std::unique_lock lock(mutex_);
  settled_.wait(lock, [&] { return entry.isSettled(); });
  if (entry.error) std::rethrow_exception(entry.error);
  return entry.kernel;
}

void KernelCache::evict() {
  // Declared first, so that the kernels are freed after the lock is released.
  Entries evicted;
  const std::scoped_lock lock(mutex_);
  for (auto end = entries_.end(); entries_.size() > capacity_ && end != entries_.begin();) {
    const auto oldest = std::prev(end);
    if ((*oldest)->isSettled()) {
      by_key_.erase((*oldest)->key);
      evicted.splice(evicted.end(), entries_, oldest);
    } else {
      end = oldest;
    }
  }
}

}  // namespace fusewright
