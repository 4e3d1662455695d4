#include "spare_blocks.h"

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

namespace fusewright::python {
namespace {

// Larger blocks are not kept, since the kernel that fills one takes longer than its allocation.
constexpr int64_t max_block_bytes = int64_t{512} << 10;
constexpr size_t max_blocks = 16;

struct Block {
  int64_t bytes = 0;
  std::shared_ptr<void> memory;
};

}  // namespace

/// It needs a lock, since a block that was handed to the array library may be released on any
/// thread.
class SpareBlocks::Spares {
 public:
  std::shared_ptr<void> take(int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    const auto block = std::ranges::find(blocks_, bytes, &Block::bytes);
    if (block == blocks_.end()) return nullptr;
    std::shared_ptr<void> memory = std::move(block->memory);
    blocks_.erase(block);
    return memory;
  }

  void put(Block block) {
    const std::scoped_lock lock(mutex_);
    if (blocks_.size() == max_blocks) blocks_.erase(blocks_.begin());
    blocks_.push_back(std::move(block));
  }

 private:
  std::mutex mutex_;
  std::vector<Block> blocks_;
};

std::shared_ptr<void> SpareBlocks::allocate(int64_t bytes) {
  // The first block bypasses the spares, so that a call with just one block pays nothing for them.
  if (std::exchange(is_first_, false) || bytes > max_block_bytes) return fresh_(bytes);
  if (!spares_) spares_ = std::make_shared<Spares>();
  Block block{bytes, spares_->take(bytes)};
  if (!block.memory) block.memory = fresh_(bytes);
  void* data = block.memory.get();
  return {data, [block = std::move(block), home = std::weak_ptr(spares_)](void*) mutable {
            if (const auto alive = home.lock()) alive->put(std::move(block));
          }};
}

}  // namespace fusewright::python
