// Shares an attention's keys among a GPU's blocks.
#pragma once

#include "indexing/attention_space.h"

namespace fusewright {

struct SplitAttention {
  /// For each share of the keys it stores a row's max, its sum, and its output before the division.
  AttentionSpace partial;
  /// A reduction that merges those in a fixed order, and has the original's epilogue and stores.
  IterationSpace combining;
};

/// Scratch buffers take their ids from `next_buffer`.
SplitAttention splitKeys(const AttentionSpace& mapped, int64_t splits, BufferId& next_buffer);

}  // namespace fusewright
