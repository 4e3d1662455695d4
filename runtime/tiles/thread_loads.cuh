// How threads fill a tile in shared memory from an operand that is given as ByThreads.
namespace fw {

/// Gives each lane the `value` of lane number `lane`.
template <class T>
FW_DEVICE T fromLane(T value, int lane) {
  return shuffle(value, [&](u32 word) { return wordFromLane(word, lane); });
}

/// The rows of an operand that one tile holds, from row `first` on, as Threads threads load them.
/// Rows from `end` on become zeros, and so does the padding of each row to a multiple of 16
/// columns.
///
/// `Tile::threads_per_row` neighbouring threads load one row, and so read a cache line at once. The
/// threads cover the tile in several passes, each of `rows_per_pass` rows.
template <int Threads, class Tile, class Index>
struct TileRows {
  static constexpr int vectors = (Tile::columns + 15) / 16 * 2;
  static constexpr int threads_per_row = Tile::threads_per_row;
  static constexpr int rows_per_pass = Threads / threads_per_row;
  static constexpr int rows_per_warp = 32 / threads_per_row;
  static_assert(Tile::rows <= Threads && Tile::rows % rows_per_warp == 0);

  u32 thread;
  Index batch, first, end;

  /// Finding a row's gather indices is a long chain of loads and checks. So each lane finds those
  /// of a single row, among all that its warp will load, and `load` shuffles them to where they are
  /// needed.
  template <class Operand>
  FW_DEVICE auto locate(const Operand& operand) const {
    const u32 lane = thread % 32;
    const int row =
        lane / rows_per_warp * rows_per_pass + thread / 32 * rows_per_warp + lane % rows_per_warp;
    return operand.locate(batch, row < Tile::rows && row < end - first ? first + row : first);
  }

  /// Loads each row's vectors from `From` up to `To`, both multiples of `threads_per_row`.
  /// `located` is what `locate` returned.
  template <int From = 0, int To = vectors, class Operand, class Indices>
  FW_DEVICE void load(Tile& tile, const Operand& operand, const Indices& located) const {
    constexpr int passes = (Tile::rows - 1) / rows_per_pass + 1;
    // All shuffles come first, since the compiler moves no load ahead of one.
    Indices indices[passes] = {};
    UNROLL for (int pass = 0; pass < passes; ++pass) {
      if constexpr (!Indices::is_empty)
        indices[pass] = fromLane(located, pass * rows_per_warp + thread % 32 / threads_per_row);
    }
    const int in_row = thread % threads_per_row;
    UNROLL for (int pass = 0; pass < passes; ++pass) {
      const int row = pass * rows_per_pass + thread / threads_per_row;
      if (Tile::rows % rows_per_pass != 0 && row >= Tile::rows) return;
      const bool exists = row < end - first;
      const auto writeVector = operand.load(batch, exists ? first + row : first, indices[pass]);
      UNROLL for (int start = From; start < minimum(To, vectors); start += threads_per_row) {
        auto* to =
            tile.at(thread / threads_per_row, in_row) + Tile::distance(pass * rows_per_pass, start);
        const int vector = start + in_row;
        const int columns_left = Tile::columns - vector * 8;
        if (columns_left > 0) writeVector(vector, exists, to);
        if (columns_left < 8 && vector < vectors) {
          for (int lane = maximum(columns_left, 0); lane < 8; ++lane) to[lane].bits = 0;
        }
      }
    }
  }
};

}  // namespace fw
