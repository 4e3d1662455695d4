// What the main loop of a matmul is given. The kernel's statements are its epilogue, which the main
// loop calls once for each tile. indexing/fused_matmul.h defines the terms.
#pragma once

#include "lower/kernel.h"
#include "schedule/matmul_loops.h"

namespace fusewright {

struct MatmulProgram {
  TileSchedule schedule;
  /// With wgmma, the left operand has the kernel's first tensor map unless it is gathered, and
  /// each panel has the next.
  FusedMatmul matmul;
  RegisterShares registers;
  Quantity batches;
  Quantity rows;
  Quantity row_tiles;
  Quantity column_tiles;
  /// K in units of 16 bits, since a main loop moves two 8-bit numbers as one.
  Quantity depth;
  /// How many times a tile's loop along K runs.
  Quantity steps;

  /// All the numbers that the main loop takes.
  std::vector<Quantity> numbers() const;
};

Kernel lowerMatmul(const BoundGraph& bound, const IterationSpace& space, const RuntimeInfo& runtime,
                   const TileSchedule& schedule);

/// Whether an epilogue's statement must come after the wait for the product's tile. Besides a load
/// from the tile, any write to shared memory must. A tile arrives only when all warps have finished
/// with the one before, so the wait also keeps a fast warp from overwriting what a slow one reads.
bool needsTile(const Kernel& kernel, const Statement& statement, const FusedMatmul& matmul);

}  // namespace fusewright
