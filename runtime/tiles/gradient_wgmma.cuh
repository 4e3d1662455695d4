// The warp-specialized main loop of attention's backward pass with wgmma and TMA, for sm_90a.
// gradient_sums.cuh has the algebra and its names.
//
// Grid: the blocks take the tasks in rounds (RoundRobin in tile_schedulers.cuh). A block's first
// warpgroup is the producer, which loads. Each of the one or two others is a consumer, which
// computes 64 rows. The producer runs ahead, also into the block's next task.
//
// Barriers. Each Pipeline (pipeline.cuh) has these counts, in which a warp arrives once:
//
//   Pipeline   Buffers          A buffer holds         Fills it              Empties it
//   residents  resident_stages  every A                the producer's warps  the consumers' warps
//   tiles      stages           a tile of every B, C   the same              the same
//
// A full barrier also waits for TMA's bytes. If threads load any operand, each producer thread also
// arrives on it when its cp.async copies have landed.
//
// Timeline. Below, t + 1 is the next tile that is not hidden.
//
//   Producer
//     P1  once a task: acquire the residents; load them; name the first tile; commit them
//     P2  acquire tile t; load it; name tile t + 1, or say that there is none; commit it
//     P3  prefetch what the consumers' pieces will load for tile t
//   Consumer
//     C1  once a task: wait for the residents, and read which tile is first
//     C2  wait for tile t, and read which tile is next. If the mask hides tile t from the
//         consumer's own rows, do only the releases of C4 and C5
//     C3  issue the first products; wait for them; compute the left operands
//     C4  if no tile is next, release the residents. A task without tiles does so after C1
//     C5  issue the last products; wait for them; release tile t
//     C6  after the last tile, run the epilogues
//
// The tensor cores work for one consumer while the other computes its left operands. No release
// waits for a later tile or task, so nothing can deadlock.
namespace fw {

/// `sharedBytes` in src/schedule/main_loops.cpp counts this layout.
template <class T, class Index, class Shape>
struct GradientSharedMemory {
  using Depths = typename Shape::Depths;
  using Streamed = typename Shape::Streamed;
  template <int Place>
  using ResidentTile = SwizzledTile<T, Shape::rows, Depths::at(Place)>;
  template <int Place>
  using StreamedTile = SwizzledTile<T, Shape::stream_tile, Streamed::at(Place)>;

  T resident_chunks[Shape::resident_stages][Depths::unitsBefore(Depths::count, 64)]
                   [Shape::rows * 64];
  T streamed_chunks[Shape::stages][Streamed::unitsBefore(Streamed::count, 64)]
                   [Shape::stream_tile * 64];
  TileNames<Index, Shape> names;
  Pipeline<Shape::resident_stages> residents;
  Pipeline<Shape::stages> tiles;
  BlockShare share;

  FW_DEVICE static GradientSharedMemory& get() {
    return *reinterpret_cast<GradientSharedMemory*>(swizzledShared());
  }
  // These take the number of an item of their pipeline.
  template <int Place>
  FW_DEVICE ResidentTile<Place>& resident(u32 item) {
    constexpr int chunk = Depths::unitsBefore(Place, 64);
    T* start = resident_chunks[item % Shape::resident_stages][chunk];
    return *reinterpret_cast<ResidentTile<Place>*>(start);
  }
  template <int Place>
  FW_DEVICE StreamedTile<Place>& streamed(u32 item) {
    constexpr int chunk = Streamed::unitsBefore(Place, 64);
    return *reinterpret_cast<StreamedTile<Place>*>(streamed_chunks[item % Shape::stages][chunk]);
  }

  FW_DEVICE void init() {
    constexpr int to_fill = warpgroup_warps + (Shape::threads_load ? warpgroup_threads : 0);
    constexpr int consumer_warps = Shape::rows / 16;
    residents.init(to_fill, consumer_warps);
    tiles.init(to_fill, consumer_warps);
    names.none = {};
  }
};

template <class T, class Index, class Shape>
class GradientProducer {
 public:
  template <class Residents, class Streamed, class MaskPieces, class LeftPieces>
  FW_DEVICE void run(const Task<Index, Shape>& task, const Residents& residents,
                     const Streamed& streamed, const MaskPieces& mask,
                     const LeftPieces& left_pieces) {
    TileFinder<warpgroup_threads, Index, Shape, MaskPieces> finder(task, mask, thread_);
    StreamTile<Index> tile = finder.next();
    // Step P1. A task without tiles loads nothing, but its consumers must still learn of it.
    shared_.residents.waitUntilEmpty(tasks_);
    if (tile.exists()) {
      forEachPlace<Shape::Depths::count>([&](auto place) {
        constexpr int number = decltype(place)::value;
        load(shared_.template resident<number>(tasks_), itemAt<number>(residents), task.batch,
             task.first_row, task.rows, shared_.residents.fullBarrier(tasks_));
      });
    }
    if (thread_ == 0) shared_.names.first[tasks_ % Shape::resident_stages] = tile;
    shared_.residents.template commitLoads<Shape::threads_load>(tasks_++);
    // Step P2.
    while (tile.exists()) {
      const StreamTile<Index> next = finder.next();
      shared_.tiles.waitUntilEmpty(tiles_);
      forEachPlace<Shape::Streamed::count>([&](auto place) {
        constexpr int number = decltype(place)::value;
        load(shared_.template streamed<number>(tiles_), itemAt<number>(streamed), task.batch,
             tile.start, task.stream_length, shared_.tiles.fullBarrier(tiles_));
      });
      if (thread_ == 0) shared_.names.next[tiles_ % Shape::stages] = next;
      shared_.tiles.template commitLoads<Shape::threads_load>(tiles_++);
      // Step P3.
      prefetch(task, tile, left_pieces);
      tile = next;
    }
  }

 private:
  using Shared = GradientSharedMemory<T, Index, Shape>;

  /// Brings into L1 what the pieces load for each row or position, such as the log-sum-exp. A
  /// consumer would wait for memory longer than its first products take. Computing the tile's
  /// diagonal touches every row and position once.
  template <class LeftPieces>
  FW_DEVICE void prefetch(const Task<Index, Shape>& task, StreamTile<Index> tile,
                          const LeftPieces& pieces) const {
    const Index row = task.rowAt(thread_ % Shape::rows);
    const Index position = task.positionAt(tile.start, thread_ % Shape::stream_tile);
    forEachPlace<Shape::Widths::count>([&](auto place) {
      const auto& piece = itemAt<decltype(place)::value>(pieces.lefts);
      const f32 left = piece.general(task.batch, row, position, 1.0f, 1.0f);
      // This never holds, but the compiler must compute `left` to know.
      if ((bitCast<u32>(left) & hiddenZero()) != 0) shared_.names.none = {};
    });
  }

  template <class Tile, class Operand>
  FW_DEVICE void load(Tile& tile, const Operand& operand, Index batch, Index first, Index end,
                      MBarrier& full) const {
    const TileRows<warpgroup_threads, Tile, Index> rows{thread_, batch, first, end};
    loaderOf(rows, operand).template load<0, Tile::chunks>(tile, operand, full);
  }

  Shared& shared_ = Shared::get();
  u32 thread_ = threadNumber();
  /// The items of the pipelines: how many tasks and tiles the block has had so far.
  u32 tasks_ = 0, tiles_ = 0;
};

template <class T, class Index, class Shape>
class GradientConsumer {
 public:
  /// `number` is its index among the block's consumers.
  FW_DEVICE explicit GradientConsumer(int number)
      : first_row_(Shape::rows > 64 ? number * 64 : 0) {}

  template <class MaskPieces, class LeftPieces, class Epilogues>
  FW_DEVICE void run(const Task<Index, Shape>& task, const MaskPieces& mask,
                     const LeftPieces& left_pieces, const Epilogues& epilogues) {
    Sums sums(task, first_row_ + thread_ / 32 * 16, thread_ % 32);
    // Step C1.
    shared_.residents.waitUntilFull(tasks_);
    StreamTile<Index> tile =
        shared_.names.read(shared_.names.first[tasks_ % Shape::resident_stages], thread_);
    if (!tile.exists()) shared_.residents.emptyBarrier(tasks_).arriveForWarp();
    NO_UNROLL for (; tile.exists(); ++tiles_) {
      // Step C2. The fence also covers what threads wrote of the residents.
      shared_.tiles.waitUntilFull(tiles_);
      if (Shape::threads_load) fenceAsyncProxy();
      const StreamTile<Index> next =
          shared_.names.read(shared_.names.next[tiles_ % Shape::stages], thread_);
      if (Shape::rows > 64 && !tile.is_unmasked) {
        if (holdsForOwnRows(mask.hides_all, task, tile)) {
          if (!next.exists()) shared_.residents.emptyBarrier(tasks_).arriveForWarp();
          shared_.tiles.emptyBarrier(tiles_).arriveForWarp();
          tile = next;
          continue;
        }
        tile.is_unmasked = task.stream_length - tile.start >= Shape::stream_tile &&
                           holdsForOwnRows(mask.shows_all, task, tile);
      }
      // Step C3.
      typename Sums::Scores scores;
      typename Sums::Lefts lefts;
      sums.computeLefts(lefts, scores, tile, left_pieces, [&] {
        issueFirstProducts(scores);
        wgmmaWait<0>();
        UNROLL for (auto& of_product : scores) pinRegisters(of_product);
      });
      // Step C4.
      if (!next.exists()) shared_.residents.emptyBarrier(tasks_).arriveForWarp();
      // Step C5.
      issueLastProducts(sums, lefts);
      wgmmaWait<0>();
      pinRegisters(sums.steps);
      shared_.tiles.emptyBarrier(tiles_).arriveForWarp();
      tile = next;
    }
    ++tasks_;
    // Step C6.
    sums.finish(epilogues);
    joinWarp();
  }

 private:
  using Shared = GradientSharedMemory<T, Index, Shape>;
  using Sums = GradientSums<T, Index, Shape, 64>;

  /// Applies a test of the mask to this consumer's rows. All its warps find the same.
  template <class Test>
  FW_DEVICE bool holdsForOwnRows(const Test& test, const Task<Index, Shape>& task,
                                 StreamTile<Index> tile) const {
    if constexpr (is_given<Test>) {
      const Index last = task.positionAt(tile.start, Shape::stream_tile - 1);
      const auto holds = [&](int row) {
        return test(task.batch, task.rowAt(first_row_ + row), tile.start, last);
      };
      return !anyInWarp(!holds(thread_ % 32) || !holds(thread_ % 32 + 32));
    }
    return false;
  }

  FW_DEVICE void issueFirstProducts(typename Sums::Scores& scores) const {
    wgmmaFence();
    forEachPlace<Sums::firsts>([&](auto place) {
      constexpr int first = decltype(place)::value;
      shared_.template resident<first>(tasks_).issueRowProducts(
          scores[first], first_row_, shared_.template streamed<first>(tiles_));
    });
    wgmmaCommit();
  }

  FW_DEVICE void issueLastProducts(Sums& sums, typename Sums::Lefts& lefts) const {
    pinRegisters(sums.steps);
    UNROLL for (auto& left : lefts) pinRegisters(left);
    wgmmaFence();
    forEachPlace<Sums::lasts>([&](auto place) {
      constexpr int last = decltype(place)::value;
      constexpr int first_step = Sums::firstStepOf(last);
      shared_.template streamed<Shape::Rights::at(last)>(tiles_)
          .template issueAccumulation<Sums::stepsOf(last)>(sums.steps + first_step, lefts[last], 0);
    });
    wgmmaCommit();
  }

  int first_row_;
  Shared& shared_ = Shared::get();
  u32 thread_ = threadNumber() % u32(warpgroup_threads);
  /// The items of the pipelines: how many tasks and tiles the block has had so far.
  u32 tasks_ = 0, tiles_ = 0;
};

template <class T, class Index, class Shape>
class WgmmaGradient {
 public:
  FW_DEVICE explicit WgmmaGradient(const Tasks<Index, Shape>& tasks) : tasks_(tasks) {}

  /// All arguments but the mask are Tuples.
  template <class Residents, class Streamed, class MaskPieces, class LeftPieces, class Epilogues>
  FW_DEVICE void run(const Residents& residents, const Streamed& streamed, const MaskPieces& mask,
                     const LeftPieces& left_pieces, const Epilogues& epilogues) const {
    using Shared = GradientSharedMemory<T, Index, Shape>;
    static_assert(sizeof(Shared) <= Shape::shared_bytes);
    if (threadNumber() == 0) Shared::get().init();
    RoundRobin<Index, Shape> scheduler(tasks_, mask.hides_all, nullptr, Shared::get().share);
    Task<Index, Shape> task;
    // The fence orders the barriers' initialization before TMA's use of them.
    fenceAsyncProxy();
    barrier();

    // The shuffle tells the compiler that a warp does not diverge here.
    const int warpgroup = wordFromLane(threadNumber() / warpgroup_threads, 0);
    if (warpgroup == 0) {
      if constexpr (has_two_consumers) lowerRegistersTo<producer_registers>();
      GradientProducer<T, Index, Shape> producer;
      NO_UNROLL while (scheduler.next(task, false))
          producer.run(task, residents, streamed, mask, left_pieces);
      cpAsyncWaitAll();
    } else {
      if constexpr (has_two_consumers) raiseRegistersTo<consumer_registers>();
      GradientConsumer<T, Index, Shape> consumer(warpgroup - 1);
      NO_UNROLL while (scheduler.next(task, true)) consumer.run(task, mask, left_pieces, epilogues);
    }
  }

 private:
  // Three warpgroups start with 168 registers a thread, and the producer then gives most of its
  // registers to the consumers. Two warpgroups start with all that a thread can have.
  static constexpr bool has_two_consumers = Shape::rows > 64;
  static constexpr int producer_registers = Shape::threads_load ? 56 : 40;
  static constexpr int consumer_registers = (3 * 168 - producer_registers) / 2;

  Tasks<Index, Shape> tasks_;
};

}  // namespace fw
