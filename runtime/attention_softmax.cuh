// The running softmax of attention. A warp has 16 rows of a product, and a thread has two
// neighbouring columns of every 8, in two rows that are 8 apart.
namespace fw {

FW_DEVICE f32 minusInfinity() {
  return bitCast<f32>(0xff800000u);
}
FW_DEVICE f32 floatFromPartner(f32 x, int distance) {
  return bitCast<f32>(wordFromPartner(bitCast<u32>(x), distance));
}

/// Two steps of a product's result lie in the threads as its first operand must.
template <class T, int Steps>
FW_DEVICE void packWeights(u32 (&packed)[Steps / 2][4], const f32 (&weights)[Steps][4]) {
  UNROLL for (int step = 0; step < Steps; ++step) {
    UNROLL for (int row = 0; row < 2; ++row) {
      packed[step / 2][step % 2 * 2 + row] =
          T::pair(weights[step][2 * row], weights[step][2 * row + 1]);
    }
  }
}

/// A thread's two rows, with Steps steps of 8 columns of their outputs.
template <class Index, class Shape, int Steps>
class RunningRows {
 public:
  struct alignas(16) Statistics {
    f32 max[2] = {minusInfinity(), minusInfinity()};
    /// Of the thread's own columns.
    f32 sum[2] = {};
  };
  Statistics statistics;
  f32 outputs[Steps][4] = {};

  FW_DEVICE RunningRows(const Task<Index, Shape>& task, int warp_row, int lane)
      : task_(task), row_(warp_row + lane / 4), in_quad_(lane % 4) {}

  /// The scores are those from place `start` of the tile on.
  template <int KeySteps, class Pieces>
  FW_DEVICE void toLogits(f32 (&scores)[KeySteps][4], KeyTile<Index> tile, int start,
                          const Pieces& logits) const {
    if (logits.usesVisible(tile.is_plain)) {
      return replaceEach(scores, start, [&](Index row, int place, f32 score) {
        return logits.visible(task_.batch, row, tile.first_key + place, score);
      });
    }
    replaceEach(scores, start, [&](Index row, int place, f32 score) {
      const f32 logit = logits.any(task_.batch, row, task_.keyAt(tile.first_key, place), score);
      return place < task_.keys - tile.first_key ? logit : minusInfinity();
    });
  }

  /// Turns logits, which still lack `scale`, into weights. The outputs must be rescaled before they
  /// take those.
  template <int KeySteps>
  FW_DEVICE void weigh(f32 (&logits)[KeySteps][4], f32 scale) {
    f32 shifts[2];
    UNROLL for (int row = 0; row < 2; ++row) {
      f32 maxima[2] = {logits[0][2 * row], logits[0][2 * row + 1]};
      UNROLL for (int step = 1; step < KeySteps; ++step) {
        UNROLL for (int own = 0; own < 2; ++own) {
          maxima[own] = maximum(maxima[own], logits[step][2 * row + own]);
        }
      }
      f32 max = maximum(maximum(maxima[0], maxima[1]) * scale, statistics.max[row]);
      max = maximum(max, floatFromPartner(max, 1));
      shifts[row] = raise(row, maximum(max, floatFromPartner(max, 2)));
    }
    // One multiply-add shifts and scales a logit, but the scaled shift is rounded first.
    if (anyInWarp(maximum(fabsf(shifts[0]), fabsf(shifts[1])) > max_scaled_shift)) {
      UNROLL for (int own = 0; own < 4; ++own) {
        UNROLL for (int step = 0; step < KeySteps; ++step) logits[step][own] =
            logits[step][own] * scale - shifts[own / 2];
      }
      shifts[0] = shifts[1] = 0;
      scale = 1;
    }
    f32 sums[4] = {};
    UNROLL for (int step = 0; step < KeySteps; ++step) {
      UNROLL for (int own = 0; own < 4; ++own) {
        const f32 weight =
            fastExp2(fmaf(logits[step][own], scale * log2_e, shifts[own / 2] * -log2_e));
        sums[own] = step == 0 ? weight : sums[own] + weight;
        logits[step][own] = weight;
      }
    }
    UNROLL for (int row = 0; row < 2; ++row) {
      statistics.sum[row] =
          fmaf(statistics.sum[row], factors_[row], sums[2 * row] + sums[2 * row + 1]);
    }
  }

  /// In place of `weigh`, where another thread has the weights of the same rows.
  FW_DEVICE void follow(const Statistics& theirs) {
    UNROLL for (int row = 0; row < 2; ++row) raise(row, theirs.max[row]);
    statistics = theirs;
  }

  /// Whether `rescale` would change anything in the warp. To ask pays only for wide outputs.
  FW_DEVICE bool hasRisen() const { return anyInWarp(factors_[0] != 1 || factors_[1] != 1); }

  FW_DEVICE void rescale() {
    UNROLL for (int step = 0; step < Steps; ++step) {
      UNROLL for (int own = 0; own < 4; ++own) outputs[step][own] *= factors_[own / 2];
    }
  }

  /// `store(batch, split, row, max, sum)` gives a function of a vector's number and its 8 outputs,
  /// which are not yet divided by the sum.
  template <class Store>
  FW_DEVICE void finish(int first_step, const Store& store) const {
    UNROLL for (int row = 0; row < 2; ++row) {
      f32 sum = statistics.sum[row] + floatFromPartner(statistics.sum[row], 1);
      sum += floatFromPartner(sum, 2);
      const bool exists = row_ + row * 8 < task_.rows - task_.first_row;
      if (!anyInWarp(exists)) return;
      f32 vectors[(Steps + 3) / 4][8];
      UNROLL for (int step = 0; step < Steps; step += 4) gather(vectors[step / 4], row, step);
      if (!exists) continue;
      const auto storeVector = store(task_.batch, task_.split, task_.first_row + row_ + row * 8,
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
  /// Up to here, rounding a scaled shift changes a weight by less than 2^-15 of it.
  static constexpr f32 max_scaled_shift = 128;

  template <int KeySteps, class Logit>
  FW_DEVICE void replaceEach(f32 (&scores)[KeySteps][4], int start, const Logit& logit) const {
    UNROLL for (int step = 0; step < KeySteps; ++step) {
      UNROLL for (int own = 0; own < 4; ++own) {
        const int place = start + step * 8 + in_quad_ * 2 + own % 2;
        scores[step][own] = logit(task_.rowAt(row_ + own / 2 * 8), place, scores[step][own]);
      }
    }
  }

  /// Returns what to subtract from the row's logits.
  FW_DEVICE f32 raise(int row, f32 max) {
    const f32 shift = max == minusInfinity() ? 0 : max;
    factors_[row] = fastExp2((statistics.max[row] - shift) * log2_e);
    statistics.max[row] = max;
    return shift;
  }

  /// The four threads of a row each get a whole one of four steps, by a transposition.
  FW_DEVICE void gather(f32 (&vector)[8], int row, int first_step) const {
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

  /// A reference into the object that holds this one would keep both out of registers.
  Task<Index, Shape> task_;
  /// The upper one, within the block.
  int row_;
  int in_quad_;
  f32 factors_[2] = {};
};

}  // namespace fw
