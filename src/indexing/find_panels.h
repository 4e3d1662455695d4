// Finds the tile from which an epilogue can read all that it needs of its matmuls.
// indexing/fused_matmul.h defines tiles and panels.
#pragma once

#include "indexing/iteration_space.h"
#include "indexing/position.h"

namespace fusewright {

/// A load of one element of a matmul that the kernel computes itself.
struct ProductRead {
  int operation = 0;
  Position position;
};

/// Fills in `space.matmul`, and gives each read its panel and its offset. `reads` is not empty.
std::optional<Refusal> findPanels(const BoundGraph& bound, llvm::ArrayRef<ProductRead> reads,
                                  IterationSpace& space);

/// The offset in the tile's buffer at which the row of a point starts.
IndexExpr rowOffset(const IterationSpace& space, const FusedMatmul& matmul);

}  // namespace fusewright
