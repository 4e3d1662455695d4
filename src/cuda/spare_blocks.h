// Small blocks of a GPU's memory that were released, and wait for the next call on their stream.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "llvm/ADT/SmallVector.h"
#include "support/fork_guard.h"

namespace fusewright {

/// It saves a call the driver's allocation and release, which are each queued as a launch is. A
/// stream runs its work in order, so a block needs no wait as long as it stays on one. Any thread
/// may use it.
class SpareBlocks {
 public:
  struct Block {
    uint64_t address = 0;
    int64_t bytes = 0;
    /// The stream's ID. Its handle would not do: a new stream may get that of one that still runs.
    uint64_t stream = 0;
  };

  /// Together they bound what is kept from other users of the GPU, to 64 MiB.
  static constexpr size_t capacity = 64;
  static constexpr int64_t max_bytes = int64_t{1} << 20;

  /// The size must be exact, so that a sanitizer still knows each tensor's bounds.
  std::optional<Block> take(int64_t bytes, uint64_t stream);
  /// Returns the block that the caller must free instead, if there is no room. It is of the same
  /// stream, since any other may have been destroyed.
  std::optional<Block> keep(Block block);

  /// For a block that cannot be freed now, since its stream is being captured.
  void defer(Block block);
  /// One of those, for a caller whose stream is not being captured.
  std::optional<Block> takeDeferred(uint64_t stream);

 private:
  ForkSafeMutex mutex_;
  /// The oldest is first.
  llvm::SmallVector<Block, capacity> blocks_;
  llvm::SmallVector<Block, 0> deferred_;
  /// Saves each allocation a lock.
  std::atomic<bool> has_deferred_ = false;
};

}  // namespace fusewright
