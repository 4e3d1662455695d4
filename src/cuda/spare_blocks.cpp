#include "cuda/spare_blocks.h"

#include "llvm/ADT/STLExtras.h"

namespace fusewright {

std::optional<SpareBlocks::Block> SpareBlocks::take(int64_t bytes, uint64_t stream) {
  if (bytes > max_bytes) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  for (Block& spare : llvm::reverse(blocks_)) {
    if (spare.bytes != bytes || spare.stream != stream) continue;
    const Block block = spare;
    blocks_.erase(&spare);
    return block;
  }
  return std::nullopt;
}

std::optional<SpareBlocks::Block> SpareBlocks::keep(Block block) {
  if (block.bytes > max_bytes) return block;
  const std::scoped_lock lock(mutex_);
  std::optional<Block> evicted;
  if (blocks_.size() == capacity) {
    const Block* oldest =
        llvm::find_if(blocks_, [&](const Block& spare) { return spare.stream == block.stream; });
    if (oldest == blocks_.end()) return block;
    evicted = *oldest;
    blocks_.erase(oldest);
  }
  blocks_.push_back(block);
  return evicted;
}

void SpareBlocks::defer(Block block) {
  const std::scoped_lock lock(mutex_);
  deferred_.push_back(block);
  has_deferred_ = true;
}

std::optional<SpareBlocks::Block> SpareBlocks::takeDeferred(uint64_t stream) {
  if (!has_deferred_) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  const Block* found =
      llvm::find_if(deferred_, [&](const Block& deferred) { return deferred.stream == stream; });
  if (found == deferred_.end()) return std::nullopt;
  const Block block = *found;
  deferred_.erase(found);
  has_deferred_ = !deferred_.empty();
  return block;
}

}  // namespace fusewright
