#include "cpu/memory_pool.h"

#include <algorithm>
#include <list>
#include <mutex>

#include "support/fork_guard.h"
#include "support/host_memory.h"

namespace fusewright::cpu {
namespace {

constexpr int64_t max_kept_bytes = int64_t{256} << 20;
// malloc keeps smaller blocks by itself.
constexpr int64_t least_pooled_bytes = int64_t{128} << 10;

struct Block {
  std::shared_ptr<void> memory;
  int64_t bytes = 0;
};

Block freshBlock(int64_t bytes) {
  Block block{allocateHostMemory(bytes, "a tensor"), bytes};
  adviseHugePages(block.memory.get(), bytes);
  return block;
}

/// A block travels in its own list node, so that releasing it allocates nothing and cannot fail.
using Blocks = std::list<Block>;

class Pool {
 public:
  Blocks take(int64_t bytes) {
    std::unique_lock lock(mutex_);
    const auto found = std::ranges::find_if(kept_, [&](const Block& block) {
      return block.bytes >= bytes && block.bytes <= bytes + bytes / 8;
    });
    if (found == kept_.end()) {
      lock.unlock();
      return {freshBlock(bytes)};
    }
    kept_bytes_ -= found->bytes;
    Blocks taken;
    taken.splice(taken.end(), kept_, found);
    return taken;
  }

  void keep(Blocks taken) {
    if (taken.front().bytes > max_kept_bytes) return;
    const std::scoped_lock lock(mutex_);
    kept_bytes_ += taken.front().bytes;
    kept_.splice(kept_.begin(), taken);
    while (kept_bytes_ > max_kept_bytes) {
      kept_bytes_ -= kept_.back().bytes;
      kept_.pop_back();
    }
  }

 private:
  ForkSafeMutex mutex_;
  /// The most recently released block is first, since it is the most likely to be in a cache.
  Blocks kept_;
  int64_t kept_bytes_ = 0;
};

}  // namespace

std::shared_ptr<void> allocatePooled(int64_t bytes) {
  if (bytes < least_pooled_bytes) return allocateHostMemory(bytes, "a tensor");
  const ForkGuard guard;
  // It is never destroyed, since tensors may outlive every static object.
  static auto* const pool = new Pool;
  Blocks taken = pool->take(bytes);
  void* data = taken.front().memory.get();
  return {data, [taken = std::move(taken)](void*) mutable { pool->keep(std::move(taken)); }};
}

}  // namespace fusewright::cpu
