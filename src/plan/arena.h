// Places a call's intermediates in one block of memory, which they share by their lifetimes.
#pragma once

#include "plan/launch_plan.h"

namespace fusewright {

/// This covers a cache line of any chip, and the alignment that cuBLASLt and cuDNN need for a
/// workspace.
constexpr int64_t arena_alignment = 256;

struct Lifetime {
  int64_t bytes = 0;
  /// The first and the last action that use the buffer.
  size_t first = 0;
  size_t last = 0;
};

struct Arena {
  explicit Arena(llvm::ArrayRef<Lifetime> lifetimes = {});

  /// The offset of each lifetime's buffer.
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
  /// The most bytes that are alive at once, which is a lower bound on `bytes`.
  int64_t live_bytes = 0;
};

/// The lifetimes of the intermediates: the buffers that the launch plan both allocates and
/// releases.
std::map<BufferId, Lifetime> lifetimesIn(const LaunchPlan& launch_plan, const Sizes& units);

/// Only a model, which is a fusion with weights, uses an arena. It does not if it has an opaque
/// call, which might keep one of its operands.
bool usesArena(const Graph& graph);

}  // namespace fusewright
