// Attention's main loop with mma.sync and cp.async, for every GPU from sm_80 on.
//
// Grid: a block for each task. Each 16 of its queries have one warp or, with two column parts, two.
//
// Algebra, for each tile of keys K and values V that the mask does not hide:
//
//     S = Q K^T;   P = weights of logits(S);   O = O * correction + P V      (online_softmax.cuh)
//
// Timeline. All warps both load and compute. Shared memory has Q and two buffers, and one of those
// fills while the other is used. Other blocks on the SM cover the time of the softmax.
//
//     step  separate values                          latent cache (V is the first columns of K)
//     1     barrier: K has landed                    barrier: K has landed
//     2     start to load V into the other buffer    start to load the next K into the other buffer
//     3     S = Q K^T, and its logits                the same
//     4     barrier: V has landed, K is free         swap the buffers
//     5     start to load the next K
//     6     softmax, and O += P V                    the same
//
// With two column parts, each warp of a pair computes the logits of half of the keys in step 3.
// They exchange them through shared memory across a barrier in step 4. Then both run the softmax on
// all of them, and each accumulates half of O's columns.
namespace fw {

template <class T, class Index, class Shape>
class MmaAttention {
 public:
  FW_DEVICE explicit MmaAttention(const Tasks<Index, Shape>& tasks) : task_(tasks[blockNumber()]) {}

  template <class Query, class Key, class Value, class MaskPieces, class LogitPieces,
            class Epilogue>
  FW_DEVICE void run(const Query& query, const Key& key, const Value& value, const MaskPieces& mask,
                     const LogitPieces& logits, const Epilogue& epilogue) {
    TileFinder<threads, Index, Shape, MaskPieces> finder(task_, mask, thread_);
    StreamTile<Index> tile = finder.next();
    if (tile.exists())
      queries_.template fill<threads>(thread_, task_.batch, task_.first_row, task_.rows, query);
    fill(*keys_, tile, key);
    while (true) {
      // Step 1.
      cpAsyncWaitAll();
      barrier();
      if (!tile.exists()) break;
      // Step 2.
      if constexpr (!Shape::is_latent) fill(*other_, tile, value);
      const StreamTile<Index> next = finder.next();
      if constexpr (Shape::is_latent) fill(*other_, next, key);
      // Step 3.
      f32 weights[Shape::stream_tile / 8][4];
      if (hasRows()) computeLogits(weights, tile, logits);
      // Steps 4 and 5. Afterwards `other_` holds the values in either case.
      if (!Shape::is_latent) cpAsyncWaitAll();
      if (!Shape::is_latent || parts > 1) barrier();
      if constexpr (Shape::is_latent) {
        Keys* next_keys = other_;
        other_ = keys_;
        keys_ = next_keys;
      } else {
        fill(*keys_, next, key);
      }
      // Step 6.
      if (hasRows()) {
        if (parts > 1) collectLogits(weights);
        softmax_.toWeights(weights, logits.scaleOf(tile.is_unmasked));
        softmax_.rescale();
        multiplyValues(weights);
      }
      tile = next;
    }
    softmax_.finish(part_ * output_steps, epilogue);
  }

 private:
  using Queries = PaddedTile<T, Shape::rows, Shape::depth>;
  using Keys = PaddedTile<T, Shape::stream_tile, Shape::depth>;
  using Other = PaddedTile<T, Shape::stream_tile, Shape::is_latent ? Shape::depth : Shape::width>;
  static constexpr int parts = Shape::column_parts;
  static constexpr int threads = Shape::rows / 16 * parts * 32;
  /// The steps of 8 columns that one warp has of S, and of O.
  static constexpr int key_steps = Shape::stream_tile / 8 / parts;
  static constexpr int output_steps = (Shape::width + 16 * parts - 1) / (16 * parts) * 2;

  static constexpr int exchange_bytes = parts > 1 ? Shape::rows* Shape::stream_tile * 4 : 0;
  static_assert(sizeof(Queries) + sizeof(Keys) + sizeof(Other) + exchange_bytes ==
                Shape::shared_bytes);

  /// A warp whose rows are all past the end only helps to load.
  FW_DEVICE bool hasRows() const { return warp_row_ < task_.rows - task_.first_row; }

  template <class Tile, class Operand>
  FW_DEVICE void fill(Tile& to, StreamTile<Index> tile, const Operand& operand) const {
    if (tile.exists())
      to.template fill<threads>(thread_, task_.batch, tile.start, task_.stream_length, operand);
  }

  /// Where a pair of warps exchanges a step of its logits. That memory follows the three tiles.
  FW_DEVICE f32* exchangeAt(int step) const {
    char* start = reinterpret_cast<char*>(&queries_ + 1) + sizeof(Keys) + sizeof(Other);
    return reinterpret_cast<f32*>(start) + warp_row_ * Shape::stream_tile + (step * 32 + lane_) * 4;
  }

  /// With two parts, `all` is complete only after a barrier and `collectLogits`.
  template <class LogitPieces>
  FW_DEVICE void computeLogits(f32 (&all)[Shape::stream_tile / 8][4], StreamTile<Index> tile,
                               const LogitPieces& logits) const {
    f32 scores[key_steps][4] = {};
    queries_.multiplyRows(scores, warp_row_, *keys_, part_ * key_steps * 8, lane_);
    softmax_.toLogits(scores, tile, part_ * key_steps * 8, logits);
    UNROLL for (int step = 0; step < key_steps; ++step) {
      UNROLL for (int i = 0; i < 4; ++i) all[step][i] = scores[step][i];
      if (parts > 1) store<4>(exchangeAt(part_ * key_steps + step), 0, scores[step]);
    }
  }

  FW_DEVICE void collectLogits(f32 (&logits)[Shape::stream_tile / 8][4]) const {
    UNROLL for (int step = 0; step < Shape::stream_tile / 8; ++step) {
      load<4>(logits[step], exchangeAt(step), 0);
    }
  }

  FW_DEVICE void multiplyValues(const f32 (&weights)[Shape::stream_tile / 8][4]) {
    u32 packed[Shape::stream_tile / 16][4];
    packWeights<T>(packed, weights);
    other_->template accumulate<output_steps, Shape::width>(softmax_.outputs, packed,
                                                            part_ * output_steps, lane_);
  }

  Task<Index, Shape> task_;
  int thread_ = threadOf(threads);
  int warp_row_ = thread_ / 32 / parts * 16;
  int part_ = thread_ / 32 % parts;
  int lane_ = thread_ % 32;
  // `sharedBytes` in src/schedule/main_loops.cpp counts this layout.
  Queries& queries_ = *reinterpret_cast<Queries*>(dynamicShared());
  Keys* keys_ = reinterpret_cast<Keys*>(&queries_ + 1);
  Other* other_ = reinterpret_cast<Other*>(keys_ + 1);
  OnlineSoftmax<Index, Shape, output_steps> softmax_{task_, warp_row_, lane_};
};

}  // namespace fw
