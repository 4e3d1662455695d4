// The online softmax between attention's two products, on the accumulator fragments of mma.sync and
// wgmma. For each tile of keys, with the logits x of one row:
//
//     new_max = max(max, largest x)        correction = exp(max - new_max)
//     weights = exp(x - new_max)           sum = sum * correction + sum of weights
//     outputs = outputs * correction + weights times the tile's values
//
// In a fragment, a warp has 16 rows. A thread has two rows that are 8 apart, and two neighbouring
// columns in each *step* of 8 columns. Element e of a step is in the thread's row e / 2. The four
// threads that share a row are a *quad*.
namespace fw {

FW_DEVICE f32 minusInfinity() {
  return bitCast<f32>(0xff800000u);
}
FW_DEVICE f32 floatFromPartner(f32 x, int distance) {
  return bitCast<f32>(wordFromPartner(bitCast<u32>(x), distance));
}

/// Rounds an accumulator fragment to T, as the left operand of the next product. No shuffle is
/// needed, since two steps of an accumulator have the layout of that operand.
template <class T, int Steps>
FW_DEVICE void packWeights(u32 (&packed)[Steps / 2][4], const f32 (&weights)[Steps][4]) {
  UNROLL for (int step = 0; step < Steps; ++step) {
    UNROLL for (int row = 0; row < 2; ++row) {
      packed[step / 2][step % 2 * 2 + row] =
          T::pair(weights[step][2 * row], weights[step][2 * row + 1]);
    }
  }
}

/// The running state of a thread's two rows, with Steps steps of their outputs.
template <class Index, class Shape, int Steps>
class OnlineSoftmax {
 public:
  struct alignas(16) Statistics {
    f32 max[2] = {minusInfinity(), minusInfinity()};
    /// It covers only this thread's columns, until `finish` adds up the quad.
    f32 sum[2] = {};
  };
  Statistics statistics;
  f32 outputs[Steps][4] = {};

  FW_DEVICE OnlineSoftmax(const Task<Index, Shape>& task, int warp_row, int lane)
      : task_(task), row_(warp_row + lane / 4), in_quad_(lane % 4) {}

  /// Replaces the scores of the tile's keys from `first` on with their logits.
  template <int KeySteps, class LogitPieces>
  FW_DEVICE void toLogits(f32 (&scores)[KeySteps][4], StreamTile<Index> tile, int first,
                          const LogitPieces& logits) const {
    if (logits.usesUnmasked(tile.is_unmasked)) {
      return replaceEach(scores, first, [&](Index row, int offset, f32 score) {
        return logits.unmasked(task_.batch, row, tile.start + offset, score);
      });
    }
    replaceEach(scores, first, [&](Index row, int offset, f32 score) {
      const Index key = task_.positionAt(tile.start, offset);
      const f32 logit = logits.general(task_.batch, row, key, score);
      return offset < task_.stream_length - tile.start ? logit : minusInfinity();
    });
  }

  /// Replaces logits, which still lack the factor `scale`, with their weights, and updates the
  /// statistics. `rescale` must run before the outputs accumulate these weights.
  template <int KeySteps>
  FW_DEVICE void toWeights(f32 (&logits)[KeySteps][4], f32 scale) {
    f32 shifts[2];
    UNROLL for (int row = 0; row < 2; ++row) {
      f32 maxima[2] = {logits[0][2 * row], logits[0][2 * row + 1]};
      UNROLL for (int step = 1; step < KeySteps; ++step) {
        UNROLL for (int column = 0; column < 2; ++column) {
          maxima[column] = maximum(maxima[column], logits[step][2 * row + column]);
        }
      }
      f32 max = maximum(maximum(maxima[0], maxima[1]) * scale, statistics.max[row]);
      max = maximum(max, floatFromPartner(max, 1));
      shifts[row] = updateMax(row, maximum(max, floatFromPartner(max, 2)));
    }
    // Below, one multiply-add scales a logit and subtracts shift * log2(e), which is rounded first.
    // For a large shift that rounding would show in the weights, so it is subtracted here instead.
    // A row with a small shift subtracts 0, so that its bits do not depend on the warp's other
    // rows.
    const bool is_large[2] = {fabsf(shifts[0]) > max_folded_shift,
                              fabsf(shifts[1]) > max_folded_shift};
    if (anyInWarp(is_large[0] | is_large[1])) {
      UNROLL for (int row = 0; row < 2; ++row) {
        const f32 early_shift = is_large[row] ? shifts[row] : 0;
        UNROLL for (int step = 0; step < KeySteps; ++step) {
          UNROLL for (int element = 2 * row; element < 2 * row + 2; ++element) {
            logits[step][element] = logits[step][element] * scale - early_shift;
          }
        }
        shifts[row] = is_large[row] ? 0 : shifts[row];
      }
      scale = 1;
    }
    f32 sums[4] = {};
    UNROLL for (int step = 0; step < KeySteps; ++step) {
      UNROLL for (int element = 0; element < 4; ++element) {
        const f32 weight =
            fastExp2(fmaf(logits[step][element], scale * log2_e, shifts[element / 2] * -log2_e));
        sums[element] = step == 0 ? weight : sums[element] + weight;
        logits[step][element] = weight;
      }
    }
    UNROLL for (int row = 0; row < 2; ++row) {
      statistics.sum[row] =
          fmaf(statistics.sum[row], corrections_[row], sums[2 * row] + sums[2 * row + 1]);
    }
  }

  /// Takes the place of `toWeights` where another thread has computed the weights of the same rows.
  FW_DEVICE void adopt(const Statistics& theirs) {
    UNROLL for (int row = 0; row < 2; ++row) updateMax(row, theirs.max[row]);
    statistics = theirs;
  }

  /// Whether `rescale` would change anything in the warp. The test pays only for wide outputs.
  FW_DEVICE bool needsRescale() const {
    return anyInWarp(corrections_[0] != 1 || corrections_[1] != 1);
  }

  /// Applies the latest correction to the outputs.
  FW_DEVICE void rescale() {
    UNROLL for (int step = 0; step < Steps; ++step) {
      UNROLL for (int element = 0; element < 4; ++element) {
        outputs[step][element] *= corrections_[element / 2];
      }
    }
  }

  /// Runs the epilogue. The thread's outputs start at step `first_step` of their rows.
  /// `epilogue(batch, split, row, max, sum)` returns a function `(vector, totals)`, which stores
  /// the row's vector number `vector`. Its 8 totals are not yet divided by the sum.
  template <class Epilogue>
  FW_DEVICE void finish(int first_step, const Epilogue& epilogue) const {
    UNROLL for (int row = 0; row < 2; ++row) {
      f32 sum = statistics.sum[row] + floatFromPartner(statistics.sum[row], 1);
      sum += floatFromPartner(sum, 2);
      const bool exists = row_ + row * 8 < task_.rows - task_.first_row;
      if (!anyInWarp(exists)) return;
      f32 vectors[(Steps + 3) / 4][8];
      UNROLL for (int step = 0; step < Steps; step += 4) {
        transposeInQuad(vectors[step / 4], row, step);
      }
      if (!exists) continue;
      const auto storeVector = epilogue(task_.batch, task_.split, task_.first_row + row_ + row * 8,
                                        statistics.max[row], sum);
      UNROLL for (int start = 0; start < Steps; start += 4) {
        const int step = start + in_quad_;
        if (step < Steps && (first_step + step) * 8 < Shape::width)
          storeVector(first_step + step, vectors[start / 4]);
      }
    }
  }

 private:
  static constexpr f32 log2_e = 1.442695041f;
  /// Up to here, rounding shift * log2(e) changes a weight by less than 2^-15 of it.
  static constexpr f32 max_folded_shift = 128;

  template <int KeySteps, class Function>
  FW_DEVICE void replaceEach(f32 (&scores)[KeySteps][4], int first,
                             const Function& function) const {
    UNROLL for (int step = 0; step < KeySteps; ++step) {
      UNROLL for (int element = 0; element < 4; ++element) {
        const int offset = first + step * 8 + in_quad_ * 2 + element % 2;
        f32& score = scores[step][element];
        score = function(task_.rowAt(row_ + element / 2 * 8), offset, score);
      }
    }
  }

  /// Sets the row's max and its correction. Returns the shift to subtract from its logits: the max,
  /// or 0 while all logits so far are -inf, so that they get weights of 0 and not NaN.
  FW_DEVICE f32 updateMax(int row, f32 max) {
    const f32 shift = max == minusInfinity() ? 0 : max;
    corrections_[row] = fastExp2((statistics.max[row] - shift) * log2_e);
    statistics.max[row] = max;
    return shift;
  }

  /// Each thread of a quad has two columns of the four steps from `first_step` on. Afterwards
  /// thread i has all 8 columns of step `first_step` + i, which it can store at once.
  FW_DEVICE void transposeInQuad(f32 (&vector)[8], int row, int first_step) const {
    UNROLL for (int i = 0; i < 8; ++i) {
      vector[i] = outputs[minimum(first_step + i / 2, Steps - 1)][2 * row + i % 2];
    }
    UNROLL for (int distance = 1; distance <= 2; ++distance) {
      const bool is_upper = (in_quad_ & distance) != 0;
      UNROLL for (int low = 0; low < 8; ++low) {
        if ((low / 2 & distance) != 0) continue;
        const int high = low + 2 * distance;
        const f32 theirs = floatFromPartner(is_upper ? vector[low] : vector[high], distance);
        vector[low] = is_upper ? theirs : vector[low];
        vector[high] = is_upper ? vector[high] : theirs;
      }
    }
  }

  /// This is a copy, since a reference into the enclosing object would force both into local
  /// memory.
  Task<Index, Shape> task_;
  /// The first of the thread's two rows, counted within the block.
  int row_;
  int in_quad_;
  f32 corrections_[2] = {};
};

}  // namespace fw
