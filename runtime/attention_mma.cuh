// The skeleton of attention with mma.sync and cp.async, for every chip from sm_80.
namespace fw {

/// Rows of 16-bit numbers in shared memory.
template <class T, int Rows, int Size>
struct PaddedTile {
  static constexpr int rows = Rows, size = Size, sharing = Size > 48 ? 8 : 2;
  /// The gap puts the 8 rows that one instruction reads into different banks.
  static constexpr int stride = (Size + 15) / 16 * 16 + 8;
  alignas(16) T elements[Rows][stride];

  FW_DEVICE T* at(int row, int vector) { return &elements[row][vector * 8]; }
  FW_DEVICE static int distance(int rows, int vectors) { return rows * stride + vectors * 8; }
};

FW_DEVICE void multiplyAdd(f32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1, bf16) {
  multiplyAddBf16(sums, a, b0, b1);
}
FW_DEVICE void multiplyAdd(f32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1, f16) {
  multiplyAddF16(sums, a, b0, b1);
}

/// A block has one task, and `parts` warps for each 16 of its rows.
template <class T, class Index, class Shape>
class MmaAttention {
 public:
  FW_DEVICE explicit MmaAttention(const Tasks<Index, Shape>& tasks) : task_(tasks[blockNumber()]) {}

  template <class SourcePieces, class MaskPieces, class LogitPieces, class Store>
  FW_DEVICE void run(const SourcePieces& sources, const MaskPieces& mask, const LogitPieces& logits,
                     const Store& store) {
    TileFinder<threads, Index, Shape, MaskPieces> finder(task_, mask, thread_);
    KeyTile<Index> tile = finder.next();
    if (tile.exists()) fill(queries_, task_.first_row, task_.rows, sources.query);
    fill(*keys_, tile, sources.key);
    // The other tile fills while the keys are used: with their values, or with the next keys.
    while (awaitCopies(), barrier(), tile.exists()) {
      if constexpr (!Shape::is_latent) fill(*other_, tile, sources.value);
      const KeyTile<Index> next = finder.next();
      if constexpr (Shape::is_latent) fill(*other_, next, sources.key);
      f32 weights[Shape::keys / 8][4];
      if (hasRows()) makeLogits(weights, tile, logits);
      if (!Shape::is_latent) awaitCopies();
      if (!Shape::is_latent || parts > 1) barrier();
      if constexpr (Shape::is_latent) {
        Keys* next_keys = other_;
        other_ = keys_;
        keys_ = next_keys;
      } else {
        fill(*keys_, next, sources.key);
      }
      if (hasRows()) {
        if (parts > 1) collect(weights);
        rows_.weigh(weights, logits.scaleOf(tile.is_plain));
        rows_.rescale();
        multiplyValues(weights);
      }
      tile = next;
    }
    rows_.finish(part_ * output_steps, store);
  }

 private:
  using Queries = PaddedTile<T, Shape::rows, Shape::depth>;
  using Keys = PaddedTile<T, Shape::keys, Shape::depth>;
  using Other = PaddedTile<T, Shape::keys, Shape::is_latent ? Shape::depth : Shape::width>;
  static constexpr int parts = Shape::parts;
  static constexpr int threads = Shape::rows / 16 * parts * 32;
  /// A warp's steps of 8 keys, and of 8 columns.
  static constexpr int key_steps = Shape::keys / 8 / parts;
  static constexpr int output_steps = (Shape::width + 16 * parts - 1) / (16 * parts) * 2;

  FW_DEVICE bool hasRows() const { return warp_row_ < task_.rows - task_.first_row; }

  template <class Tile, class Source>
  FW_DEVICE void fill(Tile& to, Index first, Index end, const Source& source) const {
    const TileRows<threads, Tile, Index> rows{u32(thread_), task_.batch, first, end};
    rows.load(to, source, rows.pick(source));
  }
  template <class Tile, class Source>
  FW_DEVICE void fill(Tile& to, KeyTile<Index> tile, const Source& source) const {
    if (tile.exists()) fill(to, tile.first_key, task_.keys, source);
  }

  FW_DEVICE void multiplyKeys(f32 (&scores)[key_steps][4]) const {
    const int first_key = part_ * key_steps * 8 + lane_ / 16 * 8 + lane_ % 8;
    UNROLL for (int vector = 0; vector * 8 < Shape::depth; vector += 2) {
      u32 a[4];
      loadSquares(a, queries_.at(warp_row_ + lane_ % 16, vector + lane_ / 16));
      UNROLL for (int step = 0; step < key_steps; step += 2) {
        u32 b[4];
        loadSquares(b, keys_->at(first_key + step * 8, vector + lane_ / 8 % 2));
        multiplyAdd(scores[step], a, b[0], b[1], T());
        multiplyAdd(scores[step + 1], a, b[2], b[3], T());
      }
    }
  }

  /// Where the warps that share rows leave each other their logits, after the tiles.
  FW_DEVICE f32* exchangeAt(int step) const {
    char* start = reinterpret_cast<char*>(&queries_ + 1) + sizeof(Keys) + sizeof(Other);
    return reinterpret_cast<f32*>(start) + warp_row_ * Shape::keys + (step * 32 + lane_) * 4;
  }

  /// With several parts, `collect` fills `all` after a barrier.
  template <class Pieces>
  FW_DEVICE void makeLogits(f32 (&all)[Shape::keys / 8][4], KeyTile<Index> tile,
                            const Pieces& logits) const {
    f32 own[key_steps][4] = {};
    multiplyKeys(own);
    rows_.toLogits(own, tile, part_ * key_steps * 8, logits);
    UNROLL for (int step = 0; step < key_steps; ++step) {
      UNROLL for (int i = 0; i < 4; ++i) all[step][i] = own[step][i];
      if (parts > 1) store<4>(exchangeAt(part_ * key_steps + step), 0, own[step]);
    }
  }

  FW_DEVICE void collect(f32 (&logits)[Shape::keys / 8][4]) const {
    UNROLL for (int step = 0; step < Shape::keys / 8; ++step) {
      load<4>(logits[step], exchangeAt(step), 0);
    }
  }

  FW_DEVICE void multiplyValues(const f32 (&weights)[Shape::keys / 8][4]) {
    u32 packed[Shape::keys / 16][4];
    packWeights<T>(packed, weights);
    UNROLL for (int step = 0; step < Shape::keys / 16; ++step) {
      UNROLL for (int output = 0; output < output_steps; output += 2) {
        const int vector = part_ * output_steps + output;
        if (vector * 8 >= Shape::width) continue;
        u32 b[4];
        loadTransposedSquares(b, other_->at(step * 16 + lane_ % 16, vector + lane_ / 16));
        multiplyAdd(rows_.outputs[output], packed[step], b[0], b[1], T());
        multiplyAdd(rows_.outputs[output + 1], packed[step], b[2], b[3], T());
      }
    }
  }

  Task<Index, Shape> task_;
  int thread_ = threadOf(threads);
  int warp_row_ = thread_ / 32 / parts * 16;
  int part_ = thread_ / 32 % parts;
  int lane_ = thread_ % 32;
  Queries& queries_ = *reinterpret_cast<Queries*>(dynamicShared());
  Keys* keys_ = reinterpret_cast<Keys*>(&queries_ + 1);
  Other* other_ = reinterpret_cast<Other*>(keys_ + 1);
  RunningRows<Index, Shape, output_steps> rows_{task_, warp_row_, lane_};
};

}  // namespace fw
