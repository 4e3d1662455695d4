// A consumer of the wgmma skeleton. It has 64 rows or, with two parts, half of their columns.
//
// Two parts are for a wide latent cache, of which shared memory holds just two tiles. The lead
// makes the weights and takes the high columns. The follower multiplies the low ones. A tile that
// is only copied comes in those two pieces, and its scores start with the high one.
namespace fw {

template <class T, class Index, class Shape, bool ThreadsWrite>
class Consumer {
 public:
  FW_DEVICE explicit Consumer(int number) : number_(number) {}

  template <class LogitPieces, class Store>
  FW_DEVICE void run(const Task<Index, Shape>& task, const LogitPieces& logits,
                     const Store& store) {
    Rows rows(task, firstRow() + thread_ / 32 * 16, thread_ % 32);
    if (!task.isIdle()) attend(task, rows, logits);
    rows.finish(part() * output_steps, store);
    joinWarp();
  }

 private:
  using Shared = Stages<T, Index, Shape>;
  static constexpr int output_steps = (Shape::width + 63) / 64 / Shape::parts * 8;
  static constexpr int low_columns = Shared::low_chunks * 64;
  using Rows = RunningRows<Index, Shape, output_steps>;
  using Scores = f32[Shape::keys / 8][4];
  using Weights = u32[Shape::keys / 16][4];

  FW_DEVICE int part() const { return Shape::parts > 1 ? number_ : 0; }
  FW_DEVICE int firstRow() const { return Shape::rows > 64 ? number_ * 64 : 0; }

  FW_DEVICE bool follows() const { return Shape::parts > 1 && number_ == 0; }

  /// Only the lane that arrives for its warp reads it. The votes tell the compiler that all lanes
  /// take the same branches.
  FW_DEVICE KeyTile<Index> read(const KeyTile<Index>& shared) const {
    // With a branch here, ptxas would keep the products' descriptors out of its uniform registers.
    const KeyTile<Index> tile = *(thread_ % 32 == 0 ? &shared : &shared_.no_tile);
    const Index first_key = fromLane(tile.first_key, 0);
    return {anyInWarp(tile.exists()) ? first_key : -1, anyInWarp(tile.is_plain)};
  }

  template <class Pieces>
  FW_DEVICE void attend(const Task<Index, Shape>& task, Rows& rows, const Pieces& logits) {
    shared_.query_channel.await(tasks_);
    shareWithEngines();
    const KeyTile<Index> tile = read(shared_.first_tiles[tasks_ % Shape::query_stages]);
    if (!tile.exists() || follows()) shared_.query_channel.freeing(tasks_).arrive();
    if (tile.exists()) {
      // With few rows, or a producer that converts, the follower must free its piece at once.
      const bool defers = Shared::low_chunks > 0 && task.rows > 32;
      if constexpr (Shape::parts == 1)
        overlap(rows, tile, logits);
      else if (follows())
        follow(rows, defers);
      else
        lead(rows, tile, logits, defers);
    }
    ++tasks_;
  }

  /// A tile's softmax runs during the second product of the tile before it.
  template <class Pieces>
  FW_DEVICE void overlap(Rows& rows, KeyTile<Index> tile, const Pieces& logits) {
    Weights weights;
    KeyTile<Index> next;
    {
      awaitKeys();
      Scores scores;
      startScores(scores);
      next = finishScores<0>(scores);
      weigh(scores, rows, tile, logits);
      packWeights<T>(weights, scores);
    }
    while (++tiles_, next.exists()) {
      tile = next;
      awaitKeys();
      Scores scores;
      startScores(scores);
      startOutputs(rows, weights, tiles_ - 1);
      next = finishScores<1>(scores);
      weigh(scores, rows, tile, logits);
      finishOutputs(rows, shared_.valueChannel(), tiles_ - 1);
      rows.rescale();
      packWeights<T>(weights, scores);
    }
    startOutputs(rows, weights, tiles_ - 1);
    finishOutputs(rows, shared_.valueChannel(), tiles_ - 1);
  }

  /// Where tiles come in two pieces, the next scores start behind the running product.
  template <class Pieces>
  FW_DEVICE void lead(Rows& rows, KeyTile<Index> tile, const Pieces& logits, bool defers) {
    Scores scores;
    Weights weights;
    startHighScores(scores);
    KeyTile<Index> next = addLowScores(scores);
    while (true) {
      weigh(scores, rows, tile, logits);
      packWeights<T>(weights, scores);
      handOver(rows, weights, next.exists());
      if (rows.hasRisen()) rows.rescale();
      // Not later: ptxas would wait for each product, if they ran across this branch.
      if (!next.exists()) break;
      startOutputs(rows, weights, tiles_++);
      if (low_columns == 0) finishOutputs(rows, shared_.key_channel, tiles_ - 1);
      startHighScores(scores);
      if (low_columns > 0) finishOutputs<1>(rows, shared_.key_channel, tiles_ - 1);
      tile = next;
      next = addLowScores(scores);
      if (defers) shared_.scored.arrive();
    }
    startOutputs(rows, weights, tiles_);
    finishOutputs(rows, shared_.key_channel, tiles_++);
  }

  FW_DEVICE void startHighScores(Scores& scores) {
    awaitKeys();
    startScores<low_columns, Shape::depth>(scores);
  }

  /// Finishes the scores, and returns the next tile.
  FW_DEVICE KeyTile<Index> addLowScores(Scores& scores) {
    if constexpr (low_columns > 0) {
      awaitValues();
      startScores<0, low_columns, true>(scores);
    }
    const KeyTile<Index> next = finishScores<0>(scores);
    if (low_columns > 0) shared_.value_channel.freeing(tiles_).arrive();
    return next;
  }

  FW_DEVICE void handOver(const Rows& rows, const Weights& weights, bool has_more) {
    shared_.weight_channel.awaitRoom(tiles_);
    shared_.handed[0][thread_] = bitCast<Packet<16>>(rows.statistics);
    UNROLL for (int step = 0; step < Shape::keys / 16; ++step) {
      store<4>(shared_.handed[1 + step][thread_].words, 0, weights[step]);
    }
    shared_.has_more[thread_] = has_more;
    shared_.weight_channel.filling(tiles_).arriveAlone();
  }

  /// If it `defers`, its product runs during the next tile's softmax.
  FW_DEVICE void follow(Rows& rows, bool defers) {
    for (bool has_more = true; has_more;) {
      awaitValues();
      shared_.weight_channel.await(tiles_);
      has_more = anyInWarp(shared_.has_more[thread_]);
      rows.follow(bitCast<typename Rows::Statistics>(shared_.handed[0][thread_]));
      Weights weights;
      UNROLL for (int step = 0; step < Shape::keys / 16; ++step) {
        load<4>(weights[step], shared_.handed[1 + step][thread_].words, 0);
      }
      if (rows.hasRisen()) rows.rescale();
      pin(rows.outputs);
      if (has_more && defers) shared_.scored.await(deferred_++);
      // Not sooner, or the lead could score one more tile before this one is seen.
      shared_.weight_channel.freeing(tiles_).arriveAlone();
      startOutputs(rows, weights, tiles_);
      finishOutputs(rows, shared_.valueChannel(), tiles_++);
    }
  }

  FW_DEVICE void awaitKeys() {
    shared_.key_channel.await(tiles_);
    if (ThreadsWrite) shareWithEngines();
  }

  FW_DEVICE void awaitValues() {
    shared_.valueChannel().await(tiles_);
    const bool came_with_awaited_keys = !Shared::has_value_channel && !follows();
    if (ThreadsWrite && !came_with_awaited_keys) shareWithEngines();
  }

  /// Over these columns of the keys. `Adds` keeps what is there.
  template <int From = 0, int To = Shape::depth, bool Adds = false>
  FW_DEVICE void startScores(Scores& scores) const {
    using Queries = typename Shared::Queries;
    const u32 queries =
        shared_.queries[tasks_ % Shape::query_stages].describe() + Queries::offsetOf(firstRow(), 0);
    const u32 keys = shared_.keys[tiles_ % Shared::count].describe();
    beginProducts();
    UNROLL for (int column = From; column < To; column += 16) {
      startProduct(scores, queries + Queries::offsetOf(0, column),
                   keys + Shared::Keys::offsetOf(0, column), Adds || column > From, T(),
                   ProductWidth<Shape::keys>());
    }
    endProducts();
  }

  /// Returns the next tile, which it reads while the products run.
  template <int Running>
  FW_DEVICE KeyTile<Index> finishScores(Scores& scores) {
    const KeyTile<Index> next = read(shared_.next_tiles[tiles_ % Shared::count]);
    awaitProducts<Running>();
    pin(scores);
    if (!Shape::is_latent) shared_.key_channel.freeing(tiles_).arrive();
    if (!next.exists()) shared_.query_channel.freeing(tasks_).arrive();
    return next;
  }

  /// Leaves the weights in `scores`, and awaits their values unless a lead has.
  template <class Pieces>
  FW_DEVICE void weigh(Scores& scores, Rows& rows, KeyTile<Index> tile, const Pieces& logits) {
    rows.toLogits(scores, tile, 0, logits);
    rows.weigh(scores, logits.scaleOf(tile.is_plain));
    pin(scores);
    // Without a branch here, ptxas would wait for the running product before the exponentials.
    if (Shape::parts == 1) awaitValues();
  }

  FW_DEVICE void startOutputs(Rows& rows, Weights& weights, u32 item) {
    using Values = typename Shared::Values;
    constexpr int columns = output_steps % 16 == 0 ? 128 : 64;
    const u32 values =
        shared_.values(item).describe() + Values::offsetOf(0, part() * output_steps * 8);
    pin(rows.outputs);
    pin(weights);
    beginProducts();
    UNROLL for (int step = 0; step < Shape::keys / 16; ++step) {
      UNROLL for (int column = 0; column < output_steps * 8; column += columns) {
        addProduct(rows.outputs + column / 8, weights[step],
                   values + Values::offsetOf(step * 16, column), T(), ProductWidth<columns>());
      }
    }
    endProducts();
  }

  template <int Running = 0>
  FW_DEVICE void finishOutputs(Rows& rows, Channel<Shared::count>& used, u32 item) {
    awaitProducts<Running>();
    pin(rows.outputs);
    used.freeing(item).arrive();
  }

  int number_;
  Shared& shared_ = Shared::get();
  u32 thread_ = threadNumber() % u32(group_threads);
  u32 tasks_ = 0, tiles_ = 0, deferred_ = 0;
};

}  // namespace fw
