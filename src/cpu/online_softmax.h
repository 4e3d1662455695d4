// The online softmax of a CPU's main loop. Each lane has a row of its own, so nothing here looks
// across lanes. For each tile of scores S:
//
//     x = logits(S);   new_max = max(max, largest x);   c = exp(max - new_max)
//     P = exp(x - new_max);   sum = sum * c + sum of P
#pragma once

#include "cpu/scratch_matrix.h"
#include "cpu/tile_masks.h"

namespace fusewright::cpu {

class OnlineSoftmax {
 public:
  /// It keeps a maximum and a sum for each row of the block.
  OnlineSoftmax(TilePieces& pieces, ScratchLayout& scratch);

  void start(const Vector& group) const;
  /// Replaces the scores with P, packed for a product. Returns c, the correction for all that was
  /// summed before.
  Vector step(const Vector& group, const Matrix& scores, const VisibleSpan& visible) const;

  Vector maxOfRow(const Vector& group, const Vector& lane) const;
  Vector sumOfRow(const Vector& group, const Vector& lane) const;

 private:
  /// Sets `max` to NaN where a logit is.
  void findNans(const Matrix& logits, const Vector& count, const Slot& max) const;

  TilePieces& pieces_;
  Code& code_;
  int lanes_;
  // Both have a vector for each group.
  Matrix maxima_;
  Matrix sums_;
};

}  // namespace fusewright::cpu
