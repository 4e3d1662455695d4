// The online softmax between attention's two products, on accumulator fragments (fragments.cuh).
// For each tile of keys, with the logits x of one row:
//
//     new_max = max(max, largest x)        correction = exp(max - new_max)
//     weights = exp(x - new_max)           sum = sum * correction + sum of weights
//     outputs = outputs * correction + weights times the tile's values
namespace fw {

FW_DEVICE f32 minusInfinity() {
  return bitCast<f32>(0xff800000u);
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
      : place_(task, warp_row, lane) {}

  /// Replaces the scores of the tile's keys from `first` on with their logits.
  template <int KeySteps, class LogitPieces>
  FW_DEVICE void toLogits(f32 (&scores)[KeySteps][4], StreamTile<Index> tile, int first,
                          const LogitPieces& logits) const {
    const Task<Index, Shape>& task = place_.task;
    if (logits.usesUnmasked(tile.is_unmasked)) {
      return replaceEach(scores, first, [&](Index row, int offset, f32 score) {
        return logits.unmasked(task.batch, row, tile.start + offset, score);
      });
    }
    replaceEach(scores, first, [&](Index row, int offset, f32 score) {
      const Index key = task.positionAt(tile.start, offset);
      const f32 logit = logits.general(task.batch, row, key, score);
      return offset < task.stream_length - tile.start ? logit : minusInfinity();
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
    f32 sums[2];
    UNROLL for (int row = 0; row < 2; ++row) {
      sums[row] = statistics.sum[row] + floatFromPartner(statistics.sum[row], 1);
      sums[row] += floatFromPartner(sums[row], 2);
    }
    place_.template store<Steps, Shape::width>(outputs, first_step, [&](int own_row, Index row) {
      return epilogue(place_.task.batch, place_.task.split, row, statistics.max[own_row],
                      sums[own_row]);
    });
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
        f32& score = scores[step][element];
        score = function(place_.rowOf(element), first + place_.columnOf(step, element), score);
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

  FragmentPlace<Index, Shape> place_;
  f32 corrections_[2] = {};
};

}  // namespace fw
