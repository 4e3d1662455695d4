// The skeleton of attention with wgmma, for sm_90a.
//
// A block has groups of four warps. The first one or two are its producer, which finds the tiles
// that are not hidden and loads them. Each other is a consumer, with 64 rows or, with two parts,
// half of their columns.
//
// Two parts are for a wide latent cache, of which shared memory holds just two tiles. The lead
// makes the weights and takes the high columns. The follower multiplies the low ones. A tile that
// is only copied comes in those two pieces, and its scores start with the high one.
namespace fw {

/// Hands a ring of buffers from a group that fills them to groups that use them. All count the
/// items.
template <int Stages>
struct Channel {
  Signal filled[Stages], freed[Stages];

  /// These count the arrivals for an item.
  FW_DEVICE void open(int to_fill, int to_free) {
    for (Signal& signal : filled) signal.open(to_fill);
    for (Signal& signal : freed) signal.open(to_free);
  }
  FW_DEVICE Signal& filling(u32 item) { return filled[item % Stages]; }
  FW_DEVICE Signal& freeing(u32 item) { return freed[item % Stages]; }
  FW_DEVICE void awaitRoom(u32 item) { freeing(item).await(item / Stages + 1); }
  FW_DEVICE void await(u32 item) { filling(item).await(item / Stages); }
};

/// A block's shared memory, as src/schedule/attention.cpp counts it.
template <class T, class Index, class Shape>
struct Stages {
  static constexpr u32 count = Shape::stages;
  static constexpr int consumers = Shape::rows / 64 * Shape::parts;
  static constexpr int producer_threads = Shape::producers * group_threads;
  using Queries = SwizzledTile<T, Shape::rows, Shape::depth>;
  using Keys = SwizzledTile<T, Shape::keys, Shape::depth>;
  using Values = SwizzledTile<T, Shape::keys, Shape::is_latent ? Shape::depth : Shape::width>;

  /// The chunks of a tile's low piece, which comes by the values' channel. A producer that converts
  /// takes a whole tile, since it would wait for memory once for each piece.
  static constexpr int low_chunks =
      Shape::parts > 1 && !Shape::converts ? (Shape::width + 127) / 128 : 0;
  static constexpr bool has_value_channel = !Shape::is_latent || low_chunks > 0;

  Queries queries[Shape::query_stages];
  Keys keys[count];
  char value_bytes[Shape::is_latent ? 16 : count * sizeof(Values)];
  /// What each thread of the lead tells its twin: its statistics, its weights, and if more follow.
  static constexpr int twins = Shape::parts > 1 ? group_threads : 1;
  Packet<16> handed[Shape::parts > 1 ? 1 + Shape::keys / 16 : 1][twins];
  bool has_more[twins];
  /// The queries come with a task's first tile, and each tile of keys with the next.
  KeyTile<Index> first_tiles[Shape::query_stages], next_tiles[count], no_tile;
  Channel<Shape::query_stages> query_channel;
  Channel<1> weight_channel;
  Channel<count> key_channel, value_channel;
  /// The lead has the scores of a tile that is not its task's first.
  Signal scored;
  Stretch stretch;

  FW_DEVICE static Stages& get() { return *reinterpret_cast<Stages*>(swizzledShared()); }
  FW_DEVICE Values& values(u32 item) {
    void* first = Shape::is_latent ? static_cast<void*>(keys) : value_bytes;
    return static_cast<Values*>(first)[item % count];
  }
  /// The one by which a tile's last piece comes.
  FW_DEVICE Channel<count>& valueChannel() {
    return has_value_channel ? value_channel : key_channel;
  }
  /// Mostly one lane arrives for its warp. For the weights each does, since compute-sanitizer
  /// orders only the plain accesses of the lane that arrives.
  FW_DEVICE void open(bool threads_write) {
    const int to_load = producer_threads / 32 + (threads_write ? producer_threads : 0);
    query_channel.open(producer_threads / 32 + producer_threads, consumers * group_warps);
    weight_channel.open(group_threads, group_threads);
    key_channel.open(to_load, (low_chunks > 0 ? 1 : consumers) * group_warps);
    value_channel.open(to_load, consumers * group_warps);
    scored.open(group_warps);
    no_tile = {};
  }
};

/// A tile with its loaders.
template <class Index, class KeyLoader, class ValueLoader>
struct Prepared {
  KeyTile<Index> tile;
  KeyLoader keys;
  ValueLoader values;
};
template <class Index, class... Loaders>
Prepared(KeyTile<Index>, Loaders...) -> Prepared<Index, Loaders...>;

/// `ThreadsWrite` says that threads, and not only TMA, may write the keys or the values.
template <class T, class Index, class Shape, bool ThreadsWrite>
class Producer {
 public:
  template <class SourcePieces, class MaskPieces>
  FW_DEVICE void run(const Task<Index, Shape>& task, const SourcePieces& sources,
                     const MaskPieces& mask) {
    TileFinder<Shared::producer_threads, Index, Shape, MaskPieces> finder(task, mask, thread_);
    const KeyTile<Index> first = finder.next();
    sendQueries(task, first, sources.query);
    if (!first.exists()) return;
    // After the last tile it uses a stand-in, since no load could be moved ahead of a branch.
    const auto prepare = [&](KeyTile<Index> tile, KeyTile<Index> stand_in) {
      const KeyTile<Index> used = tile.exists() ? tile : stand_in;
      return Prepared{tile, loaderOf(rowsOf<Keys>(task, used), sources.key),
                      loaderOf(rowsOf<Values>(task, used), sources.value)};
    };
    auto now = prepare(first, first);
    if constexpr (Shape::converts) {
      // Rows are picked two tiles ahead. They are then in L2 in time, and the wait for the picks
      // overlaps a conversion.
      for (auto next = prepare(finder.next(), first); now.tile.exists();) {
        const KeyTile<Index> third = finder.next();
        startTile(now, next.tile, sources);
        const auto prepared = prepare(third, now.tile);
        finishTile();
        now = next;
        next = prepared;
      }
    } else {
      while (now.tile.exists()) {
        const KeyTile<Index> next = finder.next();
        startTile(now, next, sources);
        finishTile();
        now = prepare(next, now.tile);
      }
    }
  }

 private:
  using Shared = Stages<T, Index, Shape>;
  using Keys = typename Shared::Keys;
  using Values = typename Shared::Values;
  template <class Tile>
  using Rows = TileRows<Shared::producer_threads, Tile, Index>;

  template <class Tile>
  FW_DEVICE Rows<Tile> rowsOf(const Task<Index, Shape>& task, KeyTile<Index> tile) const {
    return {thread_, task.batch, tile.first_key, task.keys};
  }

  /// Fills all its pieces, and sends all but the last.
  template <class Loaders, class SourcePieces>
  FW_DEVICE void startTile(const Loaders& loaders, KeyTile<Index> next,
                           const SourcePieces& sources) {
    Keys& keys = shared_.keys[tiles_ % Shared::count];
    fill<Shared::low_chunks>(keys, shared_.key_channel, tiles_, loaders.keys, sources.key);
    if (thread_ == 0) shared_.next_tiles[tiles_ % Shared::count] = next;
    if (Shared::has_value_channel) send<ThreadsWrite>(shared_.key_channel.filling(tiles_));
    if constexpr (Shared::low_chunks > 0)
      fill<0, Shared::low_chunks>(keys, shared_.value_channel, tiles_, loaders.keys, sources.key);
    else if constexpr (!Shape::is_latent)
      fill(shared_.values(tiles_), shared_.value_channel, tiles_, loaders.values, sources.value);
  }
  FW_DEVICE void finishTile() { send<ThreadsWrite>(shared_.valueChannel().filling(tiles_++)); }

  template <class Source>
  FW_DEVICE void sendQueries(const Task<Index, Shape>& task, KeyTile<Index> first_tile,
                             const Source& source) {
    const u32 stage = tasks_ % Shape::query_stages;
    if (first_tile.exists()) {
      const Rows<typename Shared::Queries> rows{thread_, task.batch, task.first_row, task.rows};
      fill(shared_.queries[stage], shared_.query_channel, tasks_, loaderOf(rows, source), source);
    } else {
      shared_.query_channel.awaitRoom(tasks_);
    }
    if (thread_ == 0) shared_.first_tiles[stage] = first_tile;
    send<true>(shared_.query_channel.filling(tasks_++));
  }

  template <bool MayHaveCopied>
  FW_DEVICE static void send(Signal& filling) {
    if (MayHaveCopied) filling.arriveAfterCopies();
    filling.arrive();
  }

  /// The chunks from `From` up to `To`, or to the last.
  template <int From = 0, int To = 0, class Tile, class Ring, class Loader, class Source>
  FW_DEVICE static void fill(Tile& tile, Ring& channel, u32 item, const Loader& loader,
                             const Source& source) {
    channel.awaitRoom(item);
    loader.template load<From, (To > 0 ? To : Tile::chunks)>(tile, source, channel.filling(item));
  }

  Shared& shared_ = Shared::get();
  u32 thread_ = threadNumber() % u32(Shared::producer_threads);
  /// Of the block, so far.
  u32 tasks_ = 0, tiles_ = 0;
};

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
      // With few rows, or a producer that converts, a tile must be freed as early as it can be.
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

/// A block that gets several tasks loads one while it finishes another.
template <class T, class Index, class Shape, class Dealer>
class WgmmaAttention {
 public:
  FW_DEVICE explicit WgmmaAttention(const Tasks<Index, Shape>& tasks) : tasks_(tasks) {}

  template <class Query, class Key, class Value, class MaskPieces, class LogitPieces, class Store>
  FW_DEVICE void run(const Sources<Query, Key, Value>& sources, const MaskPieces& mask,
                     const LogitPieces& logits, const Store& store) const {
    using Shared = Stages<T, Index, Shape>;
    constexpr bool by_threads = !is_all_tma<Key> || !(Shape::is_latent || is_all_tma<Value>);
    // In a block of three groups, each starts with 168 registers. In one of two, each has all it
    // can use.
    static_assert(Shape::producers + Shared::consumers <= 3);
    constexpr bool trades_registers = Shape::producers + Shared::consumers == 3;
    // To convert much, a producer must have many loads in flight.
    constexpr bool converts_much = Shape::converts && Shape::parts > 1;
    constexpr int producer_registers = Shape::producers > 1 ? 136
                                       : converts_much      ? 120
                                       : by_threads         ? 88
                                                            : 56;
    constexpr int consumer_registers =
        (3 * 168 - Shape::producers * producer_registers) / Shared::consumers;
    static_assert(sizeof(Shared) <= Shape::shared_bytes);
    static_assert(sizeof(Shared::queries) + sizeof(Shared::keys) + sizeof(Shared::value_bytes) >=
                  dealer_scratch_bytes);
    if (threadNumber() == 0) Shared::get().open(by_threads);
    Dealer dealer(tasks_, mask.hides_all, &Shared::get(), Shared::get().stretch);
    Task<Index, Shape> task;
    // The tiles take the place of the dealer's scratch.
    shareWithEngines();
    barrier();
    const int group = wordFromLane(threadNumber() / group_threads, 0);
    if (group < Shape::producers) {
      if constexpr (trades_registers) lowerRegistersTo<producer_registers>();
      Producer<T, Index, Shape, by_threads> producer;
      NO_UNROLL while (dealer.next(task, false)) producer.run(task, sources, mask);
      awaitCopies();
    } else {
      if constexpr (trades_registers) raiseRegistersTo<consumer_registers>();
      Consumer<T, Index, Shape, by_threads> consumer(group - Shape::producers);
      NO_UNROLL while (dealer.next(task, true)) consumer.run(task, logits, store);
    }
  }

 private:
  Tasks<Index, Shape> tasks_;
};

}  // namespace fw
