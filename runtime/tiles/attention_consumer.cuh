// A consumer warpgroup of attention's wgmma main loop. It has 64 queries and all columns of their
// outputs or, with two column parts, half of those columns. Its steps C1 to C7, L1 to L6 and F1 to
// F4 are those of the timeline in attention_wgmma.cuh.
namespace fw {

/// `ThreadsWrite` says that threads, and not only TMA, may have written the keys or the values.
template <class T, class Index, class Shape, bool ThreadsWrite>
class AttentionConsumer {
 public:
  /// `number` is its index among the block's consumers. With two column parts, 0 is the follower.
  FW_DEVICE explicit AttentionConsumer(int number) : number_(number) {}

  template <class LogitPieces, class Epilogue>
  FW_DEVICE void run(const Task<Index, Shape>& task, const LogitPieces& logits,
                     const Epilogue& epilogue) {
    Softmax softmax(task, firstRow() + thread_ / 32 * 16, thread_ % 32);
    if (!task.isIdle()) attend(task, softmax, logits);
    // With only these two values, the compiler sees that most vectors are not a row's first, and
    // drops their guarded stores of the row's statistics.
    softmax.finish(part() == 0 ? 0 : output_steps, epilogue);
    joinWarp();
  }

 private:
  using Shared = AttentionSharedMemory<T, Index, Shape>;
  static constexpr int output_steps = (Shape::width + 63) / 64 / Shape::column_parts * 8;
  static constexpr int low_columns = Shared::low_chunks * 64;
  using Softmax = OnlineSoftmax<Index, Shape, output_steps>;
  using Scores = f32[Shape::stream_tile / 8][4];
  using Weights = u32[Shape::stream_tile / 16][4];

  FW_DEVICE int part() const { return Shape::column_parts > 1 ? number_ : 0; }
  FW_DEVICE int firstRow() const { return Shape::rows > 64 ? number_ * 64 : 0; }
  FW_DEVICE bool isFollower() const { return Shape::column_parts > 1 && number_ == 0; }

  template <class LogitPieces>
  FW_DEVICE void attend(const Task<Index, Shape>& task, Softmax& softmax,
                        const LogitPieces& logits) {
    // Step C1. The fence is always needed, since threads and not TMA write the queries.
    shared_.query_pipeline.waitUntilFull(tasks_);
    fenceAsyncProxy();
    const StreamTile<Index> tile =
        shared_.names.read(shared_.names.first[tasks_ % Shape::resident_stages], thread_);
    const bool needs_queries = tile.exists() && !isFollower();
    if (!needs_queries) shared_.query_pipeline.emptyBarrier(tasks_).arriveForWarp();
    if (tile.exists()) {
      // Deferring holds the low half of a buffer for longer. With few rows, or a producer that
      // converts, the loads set the pace, and the follower must release its half at once.
      const bool defers = Shared::low_chunks > 0 && task.rows > 32;
      if constexpr (Shape::column_parts == 1)
        runAlone(softmax, tile, logits);
      else if (isFollower())
        runAsFollower(softmax, defers);
      else
        runAsLeader(softmax, tile, logits, defers);
    }
    ++tasks_;
  }

  /// The softmax of a tile runs while the tensor cores multiply the values of the tile before it.
  template <class LogitPieces>
  FW_DEVICE void runAlone(Softmax& softmax, StreamTile<Index> tile, const LogitPieces& logits) {
    Weights weights;
    StreamTile<Index> next;
    {
      // The first tile has no product before it, and so skips steps C3 and C6.
      waitForKeys();
      Scores scores;
      issueScores(scores);
      next = finishScores<0>(scores);
      computeWeights(scores, softmax, tile, logits);
      packWeights<T>(weights, scores);
    }
    for (++tiles_; next.exists(); ++tiles_) {
      tile = next;
      waitForKeys();  // C2
      Scores scores;
      issueScores(scores);
      issueOutputs(softmax, weights, tiles_ - 1);                  // C3
      next = finishScores<1>(scores);                              // C4
      computeWeights(scores, softmax, tile, logits);               // C5
      finishOutputs(softmax, shared_.lastPipeline(), tiles_ - 1);  // C6
      softmax.rescale();
      packWeights<T>(weights, scores);
    }
    issueOutputs(softmax, weights, tiles_ - 1);  // C7
    finishOutputs(softmax, shared_.lastPipeline(), tiles_ - 1);
  }

  template <class LogitPieces>
  FW_DEVICE void runAsLeader(Softmax& softmax, StreamTile<Index> tile, const LogitPieces& logits,
                             bool follower_defers) {
    Scores scores;
    Weights weights;
    issueHighScores(scores);
    StreamTile<Index> next = finishWithLowScores(scores);
    while (true) {
      computeWeights(scores, softmax, tile, logits);  // L1
      packWeights<T>(weights, scores);
      sendWeights(softmax, weights, next.exists());  // L2
      if (softmax.needsRescale()) softmax.rescale();
      // The loop must end here, where no wgmma is in flight. If one were in flight across this
      // branch, ptxas would serialize all of them.
      if (!next.exists()) break;
      issueOutputs(softmax, weights, tiles_++);  // L3
      // A tile that came whole is released before the wait for the next one.
      if (low_columns == 0) finishOutputs(softmax, shared_.key_pipeline, tiles_ - 1);
      issueHighScores(scores);  // L4
      if (low_columns > 0) finishOutputs<1>(softmax, shared_.key_pipeline, tiles_ - 1);
      tile = next;
      next = finishWithLowScores(scores);                   // L5
      if (follower_defers) shared_.scored.arriveForWarp();  // L6
    }
    issueOutputs(softmax, weights, tiles_);
    finishOutputs(softmax, shared_.key_pipeline, tiles_++);
  }

  FW_DEVICE void issueHighScores(Scores& scores) {
    waitForKeys();
    issueScores<low_columns, Shape::depth>(scores);
  }

  /// Adds the low half's terms to the scores, waits for them, and returns the next tile.
  FW_DEVICE StreamTile<Index> finishWithLowScores(Scores& scores) {
    if constexpr (low_columns > 0) {
      waitForValues();
      issueScores<0, low_columns, true>(scores);
    }
    const StreamTile<Index> next = finishScores<0>(scores);
    if (low_columns > 0) shared_.value_pipeline.emptyBarrier(tiles_).arriveForWarp();
    return next;
  }

  FW_DEVICE void sendWeights(const Softmax& softmax, const Weights& weights, bool has_more_tiles) {
    shared_.weight_pipeline.waitUntilEmpty(tiles_);
    shared_.handed[0][thread_] = bitCast<Packet<16>>(softmax.statistics);
    UNROLL for (int step = 0; step < Shape::stream_tile / 16; ++step) {
      store<4>(shared_.handed[1 + step][thread_].words, 0, weights[step]);
    }
    shared_.has_more_tiles[thread_] = has_more_tiles;
    shared_.weight_pipeline.fullBarrier(tiles_).arrive();
  }

  FW_DEVICE void runAsFollower(Softmax& softmax, bool defers) {
    for (bool has_more_tiles = true; has_more_tiles;) {
      // Step F1.
      waitForValues();
      shared_.weight_pipeline.waitUntilFull(tiles_);
      has_more_tiles = anyInWarp(shared_.has_more_tiles[thread_]);
      softmax.adopt(bitCast<typename Softmax::Statistics>(shared_.handed[0][thread_]));
      Weights weights;
      UNROLL for (int step = 0; step < Shape::stream_tile / 16; ++step) {
        load<4>(weights[step], shared_.handed[1 + step][thread_].words, 0);
      }
      if (softmax.needsRescale()) softmax.rescale();
      pinRegisters(softmax.outputs);
      // Step F2.
      if (has_more_tiles && defers) shared_.scored.wait(deferrals_++);
      // Step F3. It must follow F2: the timeline says why.
      shared_.weight_pipeline.emptyBarrier(tiles_).arrive();
      // Step F4.
      issueOutputs(softmax, weights, tiles_);
      finishOutputs(softmax, shared_.lastPipeline(), tiles_++);
    }
  }

  FW_DEVICE void waitForKeys() {
    shared_.key_pipeline.waitUntilFull(tiles_);
    if (ThreadsWrite) fenceAsyncProxy();
  }

  FW_DEVICE void waitForValues() {
    shared_.lastPipeline().waitUntilFull(tiles_);
    const bool was_fenced_with_keys = !Shared::has_value_pipeline && !isFollower();
    if (ThreadsWrite && !was_fenced_with_keys) fenceAsyncProxy();
  }

  /// Issues Q K^T over the columns of Q and K from `From` up to `To`, as one wgmma group. With
  /// `Accumulates`, it adds to the scores that are there.
  template <int From = 0, int To = Shape::depth, bool Accumulates = false>
  FW_DEVICE void issueScores(Scores& scores) const {
    const auto& queries = shared_.queries[tasks_ % Shape::resident_stages];
    const auto& keys = shared_.keys[tiles_ % Shared::stages];
    wgmmaFence();
    queries.template issueRowProducts<From, To, Accumulates>(scores, firstRow(), keys);
    wgmmaCommit();
  }

  /// Waits for the scores, while `Running` later wgmma groups go on. Releases the keys unless they
  /// are the values too, and the queries after the task's last tile. Returns the next tile.
  template <int Running>
  FW_DEVICE StreamTile<Index> finishScores(Scores& scores) {
    const StreamTile<Index> next =
        shared_.names.read(shared_.names.next[tiles_ % Shared::stages], thread_);
    wgmmaWait<Running>();
    pinRegisters(scores);
    if (!Shape::is_latent) shared_.key_pipeline.emptyBarrier(tiles_).arriveForWarp();
    if (!next.exists()) shared_.query_pipeline.emptyBarrier(tasks_).arriveForWarp();
    return next;
  }

  /// Replaces the scores with their weights. With one column part, it also waits for their values.
  template <class LogitPieces>
  FW_DEVICE void computeWeights(Scores& scores, Softmax& softmax, StreamTile<Index> tile,
                                const LogitPieces& logits) {
    softmax.toLogits(scores, tile, 0, logits);
    softmax.toWeights(scores, logits.scaleOf(tile.is_unmasked));
    pinRegisters(scores);
    // This wait is a loop, and so ends a basic block. Without one here, ptxas would move the wait
    // for the running P V (step C6) ahead of the exponentials.
    if (Shape::column_parts == 1) waitForValues();
  }

  /// Issues O += P V for the values of pipeline item `item`, as one wgmma group.
  FW_DEVICE void issueOutputs(Softmax& softmax, Weights& weights, u32 item) {
    const auto& values = shared_.values(item);
    pinRegisters(softmax.outputs);
    pinRegisters(weights);
    wgmmaFence();
    values.template issueAccumulation<output_steps>(softmax.outputs, weights,
                                                    part() * output_steps * 8);
    wgmmaCommit();
  }

  /// Waits for P V, while `Running` later wgmma groups go on, and releases the values that it read.
  template <int Running = 0>
  FW_DEVICE void finishOutputs(Softmax& softmax, Pipeline<Shared::stages>& pipeline, u32 item) {
    wgmmaWait<Running>();
    pinRegisters(softmax.outputs);
    pipeline.emptyBarrier(item).arriveForWarp();
  }

  int number_;
  Shared& shared_ = Shared::get();
  u32 thread_ = threadNumber() % u32(warpgroup_threads);
  /// The items of the pipelines: how many tasks and tiles the block has had so far.
  u32 tasks_ = 0, tiles_ = 0;
  /// The phases of `scored` that the follower has waited for.
  u32 deferrals_ = 0;
};

}  // namespace fw
