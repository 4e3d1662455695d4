// What the heuristics know about a *thin matmul*: a matmul of a few rows that is written out as a
// reduction, and that tensor cores can still compute.
//
// Each sum is over the products of *weights* and *activations*. The weights are the operand with
// more elements, and any pointwise ops may compute either. The main loop makes the transposed
// product, so here the *rows* are those of the weights, and the *columns* those of the activations.
#pragma once

#include "indexing/iteration_space.h"

namespace fusewright {

struct RuntimeInfo;

struct ThinInfo {
  struct Product {
    /// These are operations of the space.
    int sum = 0;
    int weights = 0;
  };
  /// There are two if they share their activations, as those of a gate do.
  llvm::SmallVector<Product, 2> products;
  int activations = 0;
  DType operand_type = DType::BF16;

  // Each axis of the space is in one of these lists, which go from the innermost to the outermost.
  llvm::SmallVector<int, 4> batch_axes;
  llvm::SmallVector<int, 4> row_axes;
  llvm::SmallVector<int, 4> column_axes;
  /// The summed axes that the vectors run along.
  llvm::SmallVector<int, 4> vector_axes;
  /// The short summed axes that go through the *fields* of one stored element, such as the two
  /// halves of a byte.
  llvm::SmallVector<int, 4> field_axes;

  /// The most stored weights that a piece takes at once.
  int widest_vector = 1;
};

/// Nothing if the space is no thin matmul. The other fields of `runtime` must be filled in.
std::optional<ThinInfo> describeThinMatmul(const IterationSpace& space, const RuntimeInfo& runtime);

}  // namespace fusewright
