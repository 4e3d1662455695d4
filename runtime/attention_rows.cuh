// How threads load the rows of a tile for attention, and what the pieces make their vectors with.
namespace fw {

/// The rows from `first` on, for a tile. Those from `end` on become zero, as do the columns up to a
/// multiple of 16. `Tile::sharing` threads load a row, and so read a line of the cache at once. But
/// each lane picks just one of its warp's rows, since a pick is a long chain of loads and checks.
template <int Threads, class Tile, class Index>
struct TileRows {
  static constexpr int vectors = (Tile::size + 15) / 16 * 2;
  static constexpr int sharing = Tile::sharing;
  static constexpr int rows_per_pass = Threads / sharing, rows_per_warp = 32 / sharing;
  static_assert(Tile::rows <= Threads && Tile::rows % rows_per_warp == 0);

  u32 thread;
  Index batch, first, end;

  template <class Source>
  FW_DEVICE auto pick(const Source& source) const {
    const u32 lane = thread % 32;
    const int row =
        lane / rows_per_warp * rows_per_pass + thread / 32 * rows_per_warp + lane % rows_per_warp;
    return source.pick(batch, row < Tile::rows && row < end - first ? first + row : first);
  }

  /// The vectors from `From` up to `To`, which are multiples of `sharing`.
  template <int From = 0, int To = vectors, class Source, class Picked>
  FW_DEVICE void load(Tile& tile, const Source& source, const Picked& picks) const {
    constexpr int passes = (Tile::rows - 1) / rows_per_pass + 1;
    // No load could be moved ahead of a shuffle.
    Picked shared[passes] = {};
    UNROLL for (int pass = 0; pass < passes; ++pass) {
      if constexpr (!Picked::is_empty)
        shared[pass] = fromLane(picks, pass * rows_per_warp + thread % 32 / sharing);
    }
    const int own = thread % sharing;
    UNROLL for (int pass = 0; pass < passes; ++pass) {
      const int row = pass * rows_per_pass + thread / sharing;
      if (Tile::rows % rows_per_pass != 0 && row >= Tile::rows) return;
      const bool exists = row < end - first;
      const auto write = source.load(batch, exists ? first + row : first, shared[pass]);
      UNROLL for (int start = From; start < minimum(To, vectors); start += sharing) {
        auto* to = tile.at(thread / sharing, own) + Tile::distance(pass * rows_per_pass, start);
        const int columns = Tile::size - (start + own) * 8;
        if (columns > 0) write(start + own, exists, to);
        if (columns < 8 && start + own < vectors) {
          for (int lane = maximum(columns, 0); lane < 8; ++lane) to[lane].bits = 0;
        }
      }
    }
  }
};

template <class T>
FW_DEVICE Packet<16> packetOf(const T (&vector)[8]) {
  Packet<16> packet;
  memcpy(&packet, vector, sizeof(packet));
  return packet;
}
template <class T>
FW_DEVICE Packet<16> narrowedPacketOf(const f32 (&vector)[8]) {
  T narrowed[8];
  narrow(narrowed, vector);
  return packetOf(narrowed);
}
FW_DEVICE Packet<16> choose(bool first, Packet<16> a, Packet<16> b) {
  UNROLL for (int i = 0; i < 4; ++i) a.words[i] = first ? a.words[i] : b.words[i];
  return a;
}

}  // namespace fw
