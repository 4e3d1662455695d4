// A free list of small blocks of GPU memory, for the next call on the same stream.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "llvm/ADT/SmallVector.h"
#include "support/fork_guard.h"

namespace fusewright {

/// Reusing a block saves the driver's allocation and release, which each cost about as much as a
/// launch. A stream runs its work in order, so reuse on the same stream needs no synchronization.
/// Any thread may use this class.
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

  /// A spare block of this stream, if there is one of exactly this size. A larger one would hide a
  /// tensor's bounds from a sanitizer.
  std::optional<Block> take(int64_t bytes, uint64_t stream);
  /// Keeps a released block. If there is no room, it returns a block that the caller must free.
  /// That one is of the same stream, since any other stream may have been destroyed.
  std::optional<Block> keep(Block block);

  /// Remembers a block that cannot be freed now, since its stream is being captured.
  void defer(Block block);
  /// One of the deferred blocks of a stream, for the caller to free once the capture has ended.
  std::optional<Block> takeDeferred(uint64_t stream);

 private:
  ForkSafeMutex mutex_;
  /// The oldest is first.
  llvm::SmallVector<Block, capacity> blocks_;
  llvm::SmallVector<Block, 0> deferred_;
  /// Lets takeDeferred skip the lock in the usual case, when nothing is deferred.
  std::atomic<bool> has_deferred_ = false;
};

}  // namespace fusewright
