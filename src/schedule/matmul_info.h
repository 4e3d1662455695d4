// What the heuristics know about a segment with matmuls that its kernel could compute: plain data.
// indexing/fused_matmul.h defines the epilogue, tiles and panels.
#pragma once

#include "indexing/iteration_space.h"

namespace fusewright {

struct MatmulInfo {
  /// These and the next three are as in FusedMatmul.
  llvm::SmallVector<int, 4> batch_axes;
  llvm::SmallVector<int, 4> row_axes;
  llvm::SmallVector<int, 4> column_axes;
  int panels = 1;
  int spread = 1;
  int64_t column_group = 1;
  /// The axes that have the same extent in all calls of the plan.
  Dependencies fixed_axes = 0;

  int64_t batches = 1;
  int64_t rows = 1;
  /// Those of the epilogue.
  int64_t columns = 1;
  /// With groups along K, it is their mean length.
  int64_t depth = 1;
  /// It is 0 for a matmul without groups.
  int64_t groups = 0;
  bool has_groups_of_rows = false;
  bool gathers_rows = false;
  /// The rows of all batches in the smallest call that the plan serves, as a share of the typical.
  double least_share = 1;

  DType operand_type = DType::BF16;
  DType tile_type = DType::BF16;
  bool has_bias = false;
  bool has_block_scales = false;
  int64_t operand_bytes = 0;
  /// Whether the epilogue computes in f64, whose functions are calls.
  bool has_f64 = false;

  /// The most groups of rows that can have any rows, or 1 without such groups.
  int64_t rowGroups() const { return has_groups_of_rows ? std::min(groups, rows) : 1; }
};

/// Nothing if the space is no epilogue.
std::optional<MatmulInfo> describeMatmul(const IterationSpace& space);

}  // namespace fusewright
