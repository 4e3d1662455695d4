// The skeleton of attention on tensor cores, with mma.sync. Each warp has 16 queries, and a thread
// has two neighbouring columns of every 8, in two rows that are 8 apart.
namespace fw {

/// Rows of 16-bit numbers in shared memory.
template <class T, int Rows, int Size>
struct Tile {
  static constexpr int padded = (Size + 15) / 16 * 16;
  /// The gap puts the 8 rows that one instruction reads into different banks.
  alignas(16) T rows[Rows][padded + 8];

  /// `source(row, vector, to)` writes 8 elements, or starts to copy them. Rows from `end` on, and
  /// columns from Size on, become zero.
  template <int Threads, class Index, class Source>
  FW_DEVICE void load(Index first, Index end, Source source) {
    constexpr int vectors = padded / 8;
    for (int place = threadOf(Threads); place < Rows * vectors; place += Threads) {
      const int row = place / vectors;
      const int vector = place % vectors;
      T* to = &rows[row][vector * 8];
      if (first + row < end && vector * 8 < Size)
        source(first + row, Index(vector), to);
      else
        *reinterpret_cast<Packet<16>*>(to) = {};
      if (Size % 8 != 0 && vector == Size / 8) {
        for (int lane = Size % 8; lane < 8; ++lane) to[lane] = T(0.0f);
      }
    }
  }
};

FW_DEVICE void multiplyAdd(f32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1, bf16) {
  multiplyAddBf16(sums, a, b0, b1);
}
FW_DEVICE void multiplyAdd(f32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1, f16) {
  multiplyAddF16(sums, a, b0, b1);
}

/// One block's part: Warps * 16 queries from `first_row` on, over one of `splits` stretches of the
/// keys, in tiles of Keys.
template <class T, class Index, int Warps, int Keys, int Depth, int Width>
class Attention {
 public:
  FW_DEVICE Attention(Index first_row, Index rows, Index keys, Index split, Index splits)
      : first_row_(first_row), rows_(rows) {
    const i64 tiles = (i64(keys) + Keys - 1) / Keys;
    first_key_ = Index(tiles * split / splits * Keys);
    end_key_ = split == splits - 1 ? keys : Index(tiles * (split + 1) / splits * Keys);
  }

  /// The first three are sources of a Tile. The others get only rows and keys that exist.
  /// `store` gets an output before its division by the row's sum.
  template <class Query, class Key, class Value, class Logit, class Hidden, class Store>
  FW_DEVICE void run(Query query, Key key, Value value, Logit logit, Hidden hidden, Store store) {
    Index tile = nextTile(first_key_, hidden);
    shared_.queries.template load<threads>(first_row_, rows_, query);
    if (tile < end_key_) shared_.keys.template load<threads>(tile, end_key_, key);
    // The values arrive while the keys are used, and the next keys while the values are.
    while (awaitTiles(), tile < end_key_) {
      shared_.values.template load<threads>(tile, end_key_, value);
      f32 scores[Keys / 8][4] = {};
      if (hasRows()) multiplyKeys(scores);
      const Index next = nextTile(tile + Keys, hidden);
      awaitTiles();
      if (next < end_key_) shared_.keys.template load<threads>(next, end_key_, key);
      if (hasRows()) {
        makeLogits(scores, tile, logit);
        weigh(scores);
        multiplyValues(scores);
      }
      tile = next;
    }
    finish(store);
  }

 private:
  static constexpr int threads = Warps * 32;
  struct Shared {
    Tile<T, Warps * 16, Depth> queries;
    Tile<T, Keys, Depth> keys;
    Tile<T, Keys, Width> values;
  };
  static constexpr int output_steps = decltype(Shared::values)::padded / 8;

  FW_DEVICE static void awaitTiles() {
    awaitCopies();
    barrier();
  }
  FW_DEVICE static f32 exponential(f32 x) { return fastExp2(x * 1.442695041f); }
  FW_DEVICE static f32 minusInfinity() { return bitCast<f32>(0xff800000u); }
  FW_DEVICE static f32 fromPartner(f32 x, int distance) {
    return bitCast<f32>(wordFromPartner(bitCast<u32>(x), distance));
  }
  FW_DEVICE static Index below(Index index, Index end) { return index < end ? index : end - 1; }

  FW_DEVICE bool hasRows() const { return first_row_ + warp_ * 16 < rows_; }
  /// Of the thread's element `own` in step `step`.
  FW_DEVICE Index rowOf(int own) const { return first_row_ + warp_ * 16 + lane_ / 4 + own / 2 * 8; }
  FW_DEVICE int columnOf(int step, int own) const { return step * 8 + lane_ % 4 * 2 + own % 2; }

  /// The first tile from `tile` on that any of the block's queries sees.
  template <class Hidden>
  FW_DEVICE Index nextTile(Index tile, Hidden hidden) const {
    for (; tile < end_key_; tile += Keys) {
      bool sees = false;
      for (int place = 0; place < Keys / 2 && !sees; ++place)
        sees = !hidden(below(rowOf(place % 4), rows_),
                       below(tile + columnOf(place / 4, place % 4), end_key_));
      if (anyInBlock(sees)) break;
    }
    return tile;
  }
  FW_DEVICE Index nextTile(Index tile, decltype(nullptr)) const { return tile; }

  FW_DEVICE void multiplyKeys(f32 (&scores)[Keys / 8][4]) const {
    UNROLL for (int column = 0; column < Depth; column += 16) {
      u32 a[4];
      loadSquares(a, &shared_.queries.rows[warp_ * 16 + lane_ % 16][column + lane_ / 16 * 8]);
      UNROLL for (int step = 0; step < Keys / 8; step += 2) {
        u32 b[4];
        loadSquares(
            b, &shared_.keys.rows[(step + lane_ / 16) * 8 + lane_ % 8][column + lane_ / 8 % 2 * 8]);
        multiplyAdd(scores[step], a, b[0], b[1], T());
        multiplyAdd(scores[step + 1], a, b[2], b[3], T());
      }
    }
  }

  template <class Logit>
  FW_DEVICE void makeLogits(f32 (&scores)[Keys / 8][4], Index tile, Logit logit) const {
    UNROLL for (int step = 0; step < Keys / 8; ++step) UNROLL for (int own = 0; own < 4; ++own) {
      const Index key = tile + columnOf(step, own);
      f32& score = scores[step][own];
      score = key < end_key_ ? logit(below(rowOf(own), rows_), key, score) : minusInfinity();
    }
  }

  /// Turns logits into weights, and scales all that was summed before.
  FW_DEVICE void weigh(f32 (&logits)[Keys / 8][4]) {
    UNROLL for (int row = 0; row < 2; ++row) {
      f32 max = max_[row];
      UNROLL for (const auto& step : logits) max =
          maximum(max, maximum(step[2 * row], step[2 * row + 1]));
      max = maximum(max, fromPartner(max, 1));
      max = maximum(max, fromPartner(max, 2));
      const f32 shift = max == minusInfinity() ? 0 : max;
      const f32 factor = exponential(max_[row] - shift);
      max_[row] = max;
      f32 sum = 0;
      UNROLL for (int own = 2 * row; own < 2 * row + 2; ++own) {
        UNROLL for (auto& step : logits) sum += step[own] = exponential(step[own] - shift);
        UNROLL for (auto& step : outputs_) step[own] *= factor;
      }
      sum_[row] = sum_[row] * factor + sum;
    }
  }

  /// Two steps of a product's result lie in the threads as its first operand must.
  FW_DEVICE void multiplyValues(const f32 (&weights)[Keys / 8][4]) {
    UNROLL for (int step = 0; step < Keys / 8; step += 2) {
      u32 a[4];
      UNROLL for (int pair = 0; pair < 4; ++pair) {
        const f32(&own)[4] = weights[step + pair / 2];
        a[pair] = T::pair(own[pair % 2 * 2], own[pair % 2 * 2 + 1]);
      }
      UNROLL for (int output = 0; output < output_steps; output += 2) {
        u32 b[4];
        loadTransposedSquares(
            b, &shared_.values.rows[step * 8 + lane_ % 16][(output + lane_ / 16) * 8]);
        multiplyAdd(outputs_[output], a, b[0], b[1], T());
        multiplyAdd(outputs_[output + 1], a, b[2], b[3], T());
      }
    }
  }

  template <class Store>
  FW_DEVICE void finish(Store store) {
    UNROLL for (f32& sum : sum_) {
      sum += fromPartner(sum, 1);
      sum += fromPartner(sum, 2);
    }
    UNROLL for (int step = 0; step < output_steps; ++step)
        UNROLL for (int own = 0; own < 4; ++own) {
      if (rowOf(own) < rows_ && columnOf(step, own) < Width)
        store(rowOf(own), Index(columnOf(step, own)), max_[own / 2], sum_[own / 2],
              outputs_[step][own]);
    }
  }

  Index first_row_, rows_, first_key_, end_key_;
  int warp_ = threadOf(threads) / 32;
  int lane_ = threadOf(threads) % 32;
  Shared& shared_ = *reinterpret_cast<Shared*>(dynamicShared());
  f32 max_[2] = {minusInfinity(), minusInfinity()};
  /// Of the thread's own columns, until the end.
  f32 sum_[2] = {};
  f32 outputs_[output_steps][4] = {};
};

}  // namespace fw
