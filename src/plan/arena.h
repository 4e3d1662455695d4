// Places a call's intermediates in one block of memory, which they share by their lifetimes.
#pragma once

#include "plan/launch_plan.h"

namespace fusewright {

/// A cache line of any chip, and what cuBLASLt and cuDNN ask of a workspace.
constexpr int64_t arena_alignment = 256;

struct Lifetime {
  int64_t bytes = 0;
  /// The first and the last action that need it.
  size_t first = 0;
  size_t last = 0;
};

struct Arena {
  explicit Arena(llvm::ArrayRef<Lifetime> lifetimes = {});

  /// For each lifetime.
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
  /// The most that is alive at once, which no placement can beat.
  int64_t live_bytes = 0;
};

/// Those of the buffers that the launch plan allocates and releases again.
std::map<BufferId, Lifetime> lifetimesIn(const LaunchPlan& launch_plan, const Sizes& units);

/// A fusion with weights is a model. An opaque call may keep an operand, so it rules an arena out.
bool usesArena(const Graph& graph);

}  // namespace fusewright
