// The microkernels with which a CPU's main loop multiplies tiles.
//
// All products have one form, in which the lanes of a vector are rows of the kernel:
//
//     sums[result] = sum over all terms of factors[result][term] * vectors[term]
//
// The operands are read in 32-bit *words*. A word holds one term in f32, or two neighbouring terms
// in bf16. That is the layout that both AMX and AVX512-BF16 want.
#pragma once

#include <memory>

#include "cpu/scratch_matrix.h"
#include "schedule/tile_schedule.h"

namespace fusewright::cpu {

/// A matrix of words, with any strides. For AMX, the words of a result must be contiguous.
struct Factors {
  Vector start;
  Vector bytes_per_result;
  Vector bytes_per_word;
};

/// The results are rounded up to whole sets of accumulators, so both matrices need room for more.
/// In bf16, both operands must be padded with zeros to a multiple of `bf16_terms_per_step` terms.
struct Multiplication {
  Vector results;
  Vector terms;
  Factors factors;
  /// It has a row for each word.
  Matrix vectors;
  Matrix sums;
};

class TileProducts {
 public:
  virtual ~TileProducts() = default;

  /// sums = the product
  virtual void assign(const Multiplication& product) = 0;
  /// sums = sums * scale + the product
  virtual void accumulate(const Multiplication& product, const std::optional<Vector>& scale) = 0;
  /// Must end the kernel.
  virtual void finish() {}
};

/// With fused multiply-adds or bf16 dot products, which sum in vector registers.
std::unique_ptr<TileProducts> vectorProducts(Code& code, const TileSchedule& schedule);
/// With AMX, which sums in tile registers.
std::unique_ptr<TileProducts> amxProducts(Code& code, const TileSchedule& schedule);

}  // namespace fusewright::cpu
