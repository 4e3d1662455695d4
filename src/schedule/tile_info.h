// What the heuristics know about a segment with contractions: plain data.
// indexing/tile_roles.h defines batches, rows and the stream axis.
#pragma once

#include "indexing/iteration_space.h"

namespace fusewright {

struct ContractionInfo {
  /// Sum for a plain product, and MaxSumExp for one whose left operand goes through a softmax.
  Combiner combiner = Combiner::Sum;
  /// The length of its summed axis.
  int64_t depth = 0;
  int64_t columns = 0;
};

struct TileOperandInfo {
  int64_t columns = 0;
  bool is_streamed = false;
  /// It takes more than a load, such as a conversion.
  bool is_computed = false;
};

struct TileInfo {
  /// The type that the operands are multiplied in.
  DType operand_type = DType::F32;
  // These are as in TileRoles.
  llvm::SmallVector<ContractionInfo, 4> contractions;
  int firsts = 1;
  llvm::SmallVector<TileOperandInfo, 3> operands;
  /// The last contraction has the right operand of the first, as in a latent cache.
  bool shares_right_operand = false;

  int64_t batches = 1;
  int64_t rows = 1;
  int64_t stream_length = 1;
  /// The most batches and rows of any call that the plan serves. They may pass 64 bits.
  double most_batches = 1;
  double most_rows = 1;

  bool has_mask = false;
  /// The mask differs from batch to batch, as it does for sequences of different lengths.
  bool is_ragged = false;
  /// It is ragged, and a kernel can find each batch's length without testing every position.
  bool has_lengths = false;

  llvm::ArrayRef<ContractionInfo> lasts() const {
    return llvm::ArrayRef(contractions).drop_front(firsts);
  }
  /// The columns of the last contraction.
  int64_t columns() const { return contractions.back().columns; }
  /// The elements of all streamed operands at one position.
  int64_t streamedColumns() const;
  double multiplications() const;
};

/// Nothing if the space has no contraction.
std::optional<TileInfo> describeTiles(const IterationSpace& space);

}  // namespace fusewright
