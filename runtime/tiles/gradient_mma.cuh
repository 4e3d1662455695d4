// The main loop of attention's backward pass with mma.sync and cp.async, for every GPU from sm_80
// on. gradient_sums.cuh has the algebra and its names.
//
// Grid: a block for each task. Each 16 of its rows have one warp.
//
// Timeline. All warps both load and compute. Shared memory has the resident operands and two
// stages, each with a tile of every streamed operand. For each tile:
//
//     1  barrier: the tile has landed, and the other stage is free
//     2  start to load the next tile into the other stage
//     3  compute the scores, then the left operands, and add the last products to the sums
namespace fw {

/// The elements of one row of all the PaddedTiles before this place in a list of their columns.
template <class Columns>
FW_DEVICE constexpr int paddedColumnsBefore(int place) {
  return Columns::unitsBefore(place, 16) * 16 + place * 8;
}

template <class T, class Index, class Shape>
class MmaGradient {
 public:
  FW_DEVICE explicit MmaGradient(const Tasks<Index, Shape>& tasks) : task_(tasks[blockNumber()]) {}

  /// The operands and the epilogues are Tuples.
  template <class Residents, class Streamed, class MaskPieces, class LeftPieces, class Epilogues>
  FW_DEVICE void run(const Residents& residents, const Streamed& streamed, const MaskPieces& mask,
                     const LeftPieces& left_pieces, const Epilogues& epilogues) {
    TileFinder<threads, Index, Shape, MaskPieces> finder(task_, mask, thread_);
    StreamTile<Index> tile = finder.next();
    if (tile.exists()) loadResidents(residents);
    loadStage(0, tile, streamed);
    for (int stage = 0;; stage ^= 1) {
      // Step 1.
      cpAsyncWaitAll();
      barrier();
      if (!tile.exists()) break;
      // Step 2.
      const StreamTile<Index> next = finder.next();
      loadStage(stage ^ 1, next, streamed);
      // Step 3. A warp whose rows are all past the end only helps to load.
      if (warp_row_ < task_.rows - task_.first_row) multiply(stage, tile, left_pieces);
      tile = next;
    }
    sums_.finish(epilogues);
  }

 private:
  using Sums = GradientSums<T, Index, Shape, 16>;
  using Depths = typename Shape::Depths;
  using StreamedColumns = typename Shape::Streamed;
  static constexpr int threads = Shape::threads;

  // `mmaGradientBytes` in src/schedule/gradient_loops.cpp counts this layout.
  static constexpr int resident_elements = Shape::rows * paddedColumnsBefore<Depths>(Depths::count);
  static constexpr int stage_elements =
      Shape::stream_tile * paddedColumnsBefore<StreamedColumns>(StreamedColumns::count);
  static_assert((resident_elements + 2 * stage_elements) * sizeof(T) == Shape::shared_bytes);

  template <int Place>
  FW_DEVICE static auto& residentTile() {
    constexpr int offset = Shape::rows * paddedColumnsBefore<Depths>(Place);
    T* start = reinterpret_cast<T*>(dynamicShared()) + offset;
    return *reinterpret_cast<PaddedTile<T, Shape::rows, Depths::at(Place)>*>(start);
  }
  template <int Place>
  FW_DEVICE static auto& streamedTile(int stage) {
    constexpr int offset =
        resident_elements + Shape::stream_tile * paddedColumnsBefore<StreamedColumns>(Place);
    T* start = reinterpret_cast<T*>(dynamicShared()) + offset + stage * stage_elements;
    return *reinterpret_cast<PaddedTile<T, Shape::stream_tile, StreamedColumns::at(Place)>*>(start);
  }

  template <class Residents>
  FW_DEVICE void loadResidents(const Residents& residents) const {
    forEachPlace<Sums::firsts>([&](auto place) {
      constexpr int number = decltype(place)::value;
      residentTile<number>().template fill<threads>(thread_, task_.batch, task_.first_row,
                                                    task_.rows, itemAt<number>(residents));
    });
  }

  template <class Streamed>
  FW_DEVICE void loadStage(int stage, StreamTile<Index> tile, const Streamed& streamed) const {
    if (!tile.exists()) return;
    forEachPlace<StreamedColumns::count>([&](auto place) {
      constexpr int number = decltype(place)::value;
      streamedTile<number>(stage).template fill<threads>(
          thread_, task_.batch, tile.start, task_.stream_length, itemAt<number>(streamed));
    });
  }

  template <class LeftPieces>
  FW_DEVICE void multiply(int stage, StreamTile<Index> tile, const LeftPieces& left_pieces) {
    typename Sums::Scores scores = {};
    forEachPlace<Sums::firsts>([&](auto place) {
      constexpr int first = decltype(place)::value;
      residentTile<first>().multiplyRows(scores[first], warp_row_, streamedTile<first>(stage), 0,
                                         lane_);
    });
    typename Sums::Lefts lefts;
    sums_.computeLefts(lefts, scores, tile, left_pieces, [] {});
    forEachPlace<Sums::lasts>([&](auto place) {
      constexpr int last = decltype(place)::value;
      constexpr int first_step = Sums::firstStepOf(last);
      streamedTile<Shape::Rights::at(last)>(stage)
          .template accumulate<Sums::stepsOf(last), Shape::Widths::at(last)>(
              sums_.steps + first_step, lefts[last], 0, lane_);
    });
  }

  Task<Index, Shape> task_;
  int thread_ = threadOf(threads);
  int warp_row_ = thread_ / 32 * 16;
  int lane_ = thread_ % 32;
  Sums sums_{task_, warp_row_, lane_};
};

}  // namespace fw
