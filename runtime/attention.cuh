// The skeleton of attention on tensor cores, with mma.sync. Each warp has 16 queries, and a thread
// has two neighbouring columns of every 8, in two rows that are 8 apart.
namespace fw {

/// Rows of 16-bit numbers in shared memory.
template <class T, int Rows, int Size>
struct Tile {
  static constexpr int padded = (Size + 15) / 16 * 16;
  /// The gap puts the 8 rows that one instruction reads into different banks.
  alignas(16) T rows[Rows][padded + 8];

  /// `source(row)` gives a function of a vector's number and its place, which writes 8 elements or
  /// starts to copy them. Rows from `end` on, and columns from Size on, become zero.
  template <int Threads, class Index, class Source>
  FW_DEVICE void load(Index first, Index end, Source source) {
    for (int row = threadOf(Threads) / sharing; row < Rows; row += Threads / sharing) {
      const int own = threadOf(Threads) % sharing;
      const bool exists = row < end - first;
      if (exists) forEachVector<(Size + 7) / 8>(row, own, source(first + row));
      forEachVector<padded / 8>(row, own, [&](int vector, T* to) {
        if (!exists || vector * 8 >= Size) *reinterpret_cast<Packet<16>*>(to) = {};
        if (Size % 8 != 0 && vector == Size / 8) {
          for (int lane = Size % 8; lane < 8; ++lane) to[lane] = T(0.0f);
        }
      });
    }
  }

 private:
  /// So many threads load a row. They read a line of the cache at once, and each finds the row's
  /// address only once.
  static constexpr int sharing = padded >= 64 ? 8 : 2;

  template <int Count, class Body>
  FW_DEVICE void forEachVector(int row, int own, Body body) {
    UNROLL for (int start = 0; start < Count; start += sharing) {
      if (start + own < Count) body(start + own, &rows[row][(start + own) * 8]);
    }
  }
};

FW_DEVICE void multiplyAdd(f32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1, bf16) {
  multiplyAddBf16(sums, a, b0, b1);
}
FW_DEVICE void multiplyAdd(f32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1, f16) {
  multiplyAddF16(sums, a, b0, b1);
}

/// A block has Rows queries, and Parts warps for each 16 of them. It takes Run tiles of Keys in a
/// row. If it is Latent, a value is the first Width columns of its key.
template <int Rows, int Parts, int Keys, int Run, int Depth, int Width, bool Latent>
struct AttentionShape;

template <class T, class Index, class Shape>
class Attention;

/// One block's part: the queries from `first_row` on, over every `splits`th run of tiles.
template <class T, class Index, int Rows, int Parts, int Keys, int Run, int Depth, int Width,
          bool Latent>
class Attention<T, Index, AttentionShape<Rows, Parts, Keys, Run, Depth, Width, Latent>> {
 public:
  FW_DEVICE Attention(Index first_row, Index rows, Index keys, Index split, Index splits)
      : first_row_(first_row),
        rows_(rows),
        keys_(keys),
        first_key_(split * Run * Keys),
        others_keys_((splits - 1) * Run * Keys) {}

  /// The first three are sources of a Tile. The others get only rows and keys that exist.
  /// `store(row, max, sum)` gives a function of a column and its output, which is not yet divided
  /// by the sum.
  template <class Query, class Key, class Value, class Logit, class Hidden, class Store>
  FW_DEVICE void run(Query query, Key key, Value value, Logit logit, Hidden hidden, Store store) {
    Index tile = firstSeen(first_key_, hidden);
    if (tile < keys_) {
      queries_.template load<threads>(first_row_, rows_, query);
      key_tile_->template load<threads>(tile, keys_, key);
    }
    // The other tile fills while the keys are used: with their values, or with the next keys.
    while (awaitCopies(), barrier(), tile < keys_) {
      if constexpr (!Latent) other_tile_->template load<threads>(tile, keys_, value);
      const Index next = firstSeen(after(tile), hidden);
      if constexpr (Latent) {
        if (next < keys_) other_tile_->template load<threads>(next, keys_, key);
      }
      f32 logits[Keys / 8][4];
      if (hasRows()) makeLogits(logits, tile, logit);
      if (!Latent) awaitCopies();
      if (!Latent || Parts > 1) barrier();
      if constexpr (Latent) {
        KeyTile* next_keys = other_tile_;
        other_tile_ = key_tile_;
        key_tile_ = next_keys;
      } else if (next < keys_) {
        key_tile_->template load<threads>(next, keys_, key);
      }
      if (hasRows()) {
        if (Parts > 1) collect(logits);
        weigh(logits);
        multiplyValues(logits);
      }
      tile = next;
    }
    finish(store);
  }

 private:
  using QueryTile = Tile<T, Rows, Depth>;
  using KeyTile = Tile<T, Keys, Depth>;
  using OtherTile = Tile<T, Keys, Latent ? Depth : Width>;
  static constexpr int threads = Rows / 16 * Parts * 32;
  /// A warp's steps of 8 keys, and of 8 columns.
  static constexpr int key_steps = Keys / 8 / Parts;
  static constexpr int output_steps = (Width + 16 * Parts - 1) / (16 * Parts) * 2;

  FW_DEVICE static f32 exponential(f32 x) { return fastExp2(x * 1.442695041f); }
  FW_DEVICE static f32 minusInfinity() { return bitCast<f32>(0xff800000u); }
  FW_DEVICE static f32 fromPartner(f32 x, int distance) {
    return bitCast<f32>(wordFromPartner(bitCast<u32>(x), distance));
  }
  FW_DEVICE static Index below(Index index, Index end) { return index < end ? index : end - 1; }

  FW_DEVICE bool hasRows() const { return first_row_ + warp_row_ < rows_; }
  /// Of the thread's element `own` in step `step`.
  FW_DEVICE Index rowOf(int own) const { return first_row_ + warp_row_ + lane_ / 4 + own / 2 * 8; }
  FW_DEVICE int columnOf(int step, int own) const { return step * 8 + lane_ % 4 * 2 + own % 2; }
  FW_DEVICE Index keyOf(Index tile, int step, int own) const {
    return tile + columnOf(part_ * key_steps + step, own);
  }

  FW_DEVICE Index after(Index tile) const {
    const Index distance = Keys + (tile / Keys % Run == Run - 1 ? others_keys_ : 0);
    return distance < keys_ - tile ? tile + distance : keys_;
  }

  /// The first of the block's tiles from `tile` on that any of its queries sees.
  template <class Hidden>
  FW_DEVICE Index firstSeen(Index tile, Hidden hidden) const {
    for (; tile < keys_; tile = after(tile)) {
      bool sees = false;
      for (int place = 0; place < key_steps * 4 && !sees; ++place)
        sees = !hidden(below(rowOf(place % 4), rows_),
                       below(keyOf(tile, place / 4, place % 4), keys_));
      if (anyInBlock(sees)) break;
    }
    return tile;
  }
  FW_DEVICE Index firstSeen(Index tile, decltype(nullptr)) const { return tile; }

  FW_DEVICE void multiplyKeys(f32 (&scores)[key_steps][4]) const {
    const int first_key = part_ * key_steps * 8 + lane_ / 16 * 8 + lane_ % 8;
    UNROLL for (int column = 0; column < Depth; column += 16) {
      u32 a[4];
      loadSquares(a, &queries_.rows[warp_row_ + lane_ % 16][column + lane_ / 16 * 8]);
      UNROLL for (int step = 0; step < key_steps; step += 2) {
        u32 b[4];
        loadSquares(b, &key_tile_->rows[first_key + step * 8][column + lane_ / 8 % 2 * 8]);
        multiplyAdd(scores[step], a, b[0], b[1], T());
        multiplyAdd(scores[step + 1], a, b[2], b[3], T());
      }
    }
  }

  /// Where the warps that share rows leave each other their logits, after the tiles.
  FW_DEVICE f32* exchangeAt(int step) const {
    auto* start = reinterpret_cast<f32*>(reinterpret_cast<char*>(&queries_ + 1) + sizeof(KeyTile) +
                                         sizeof(OtherTile));
    return start + warp_row_ * Keys + (step * 32 + lane_) * 4;
  }

  /// With several parts, `collect` fills `logits` after a barrier.
  template <class Logit>
  FW_DEVICE void makeLogits(f32 (&logits)[Keys / 8][4], Index tile, Logit logit) const {
    f32 scores[key_steps][4] = {};
    multiplyKeys(scores);
    UNROLL for (int step = 0; step < key_steps; ++step) {
      UNROLL for (int own = 0; own < 4; ++own) {
        const Index key = keyOf(tile, step, own);
        logits[step][own] =
            key < keys_ ? logit(below(rowOf(own), rows_), key, scores[step][own]) : minusInfinity();
      }
      if (Parts > 1) store<4>(exchangeAt(part_ * key_steps + step), 0, logits[step]);
    }
  }

  FW_DEVICE void collect(f32 (&logits)[Keys / 8][4]) const {
    UNROLL for (int step = 0; step < Keys / 8; ++step) load<4>(logits[step], exchangeAt(step), 0);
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
        const int column = (part_ * output_steps + output) * 8;
        if (column >= Width) continue;
        u32 b[4];
        loadTransposedSquares(b,
                              &other_tile_->rows[step * 8 + lane_ % 16][column + lane_ / 16 * 8]);
        multiplyAdd(outputs_[output], a, b[0], b[1], T());
        multiplyAdd(outputs_[output + 1], a, b[2], b[3], T());
      }
    }
  }

  template <class Store>
  FW_DEVICE void finish(Store store) {
    UNROLL for (int row = 0; row < 2; ++row) {
      f32 sum = sum_[row] + fromPartner(sum_[row], 1);
      sum += fromPartner(sum, 2);
      if (rowOf(2 * row) >= rows_) continue;
      const auto storeColumn = store(rowOf(2 * row), max_[row], sum);
      UNROLL for (int step = 0; step < output_steps; ++step)
          UNROLL for (int own = 2 * row; own < 2 * row + 2; ++own) {
        const int column = columnOf(part_ * output_steps + step, own);
        if (column < Width) storeColumn(column, outputs_[step][own]);
      }
    }
  }

  Index first_row_, rows_, keys_, first_key_, others_keys_;
  int warp_row_ = threadOf(threads) / 32 / Parts * 16;
  int part_ = threadOf(threads) / 32 % Parts;
  int lane_ = threadOf(threads) % 32;
  QueryTile& queries_ = *reinterpret_cast<QueryTile*>(dynamicShared());
  KeyTile* key_tile_ = reinterpret_cast<KeyTile*>(&queries_ + 1);
  OtherTile* other_tile_ = reinterpret_cast<OtherTile*>(key_tile_ + 1);
  f32 max_[2] = {minusInfinity(), minusInfinity()};
  /// Of the thread's own columns, until the end.
  f32 sum_[2] = {};
  f32 outputs_[output_steps][4] = {};
};

}  // namespace fw
