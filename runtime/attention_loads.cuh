// The ways in which the producer of the wgmma skeleton fills a tile.
//
// Its threads make a loader together, which finds the rows ahead of their loads.
// `load<From, To>(tile, source, signal)` then starts on those chunks, and tells the signal of TMA's
// bytes.
namespace fw {

constexpr int group_threads = 128;
constexpr int group_warps = 4;

/// Rows of 16-bit numbers in chunks of 64 columns, with the 128-byte swizzle.
template <class T, int Rows, int Size>
struct SwizzledTile {
  static constexpr int rows = Rows, size = Size, sharing = 8, chunks = (Size + 63) / 64;
  T elements[chunks][Rows][64];

  /// In the first chunk.
  FW_DEVICE T* at(int row, int vector) { return &elements[0][row][(vector ^ row % 8u) * 8]; }
  /// For multiples of 8 of both.
  FW_DEVICE static int distance(int rows, int vectors) { return offsetOf(rows, vectors * 8) * 8; }
  /// As an operand of wgmma, to which `offsetOf` can be added.
  FW_DEVICE u32 describe() const { return sharedAddressOf(this) / 16 | offsetOf(0, 64) << 16; }
  FW_DEVICE static u32 offsetOf(u32 row, u32 column) {
    return (column / 64 * Rows + row) * 8 + column % 64 / 8;
  }
};

/// Where TMA finds a box of so many rows.
template <int Rows, bool IsReadOnce>
struct Boxes {
  static constexpr int rows = Rows;
  const TensorMap* map;
  /// The first row's place, and then its batch or its page.
  i32 at[4];

  /// Into a tile's rows from `row` on.
  template <int From, int To, class Tile>
  FW_DEVICE void start(Tile& tile, u32 row, Signal& signal) const {
    signal.expectBytes((To - From) * Rows * sizeof(tile.elements[0][0]));
    UNROLL for (int chunk = From; chunk < To; ++chunk) {
      startBox(tile.elements[chunk][row], *map, {chunk * 64, at[0], at[1], at[2], at[3]},
               IsReadOnce, signal);
    }
  }
};

/// Sources besides ByThreads. `find(batch, row)` gives the Boxes that start at a row.
template <class Find>
struct ByTma {
  Find find;
};
/// By TMA where each box lies in one page, and so has no rows past a sequence's end.
template <class Find, class Fallback>
struct ByPages {
  Find find;
  Fallback by_threads;
};
template <class Find>
ByTma(Find) -> ByTma<Find>;
template <class... Pieces>
ByPages(Pieces...) -> ByPages<Pieces...>;

template <class Source>
constexpr bool is_all_tma = false;
template <class Find>
constexpr bool is_all_tma<ByTma<Find>> = true;

template <class Rows, class Picked>
struct ThreadLoader {
  Rows rows;
  Picked picks;

  template <int From, int To, class Tile, class Source>
  FW_DEVICE void load(Tile& tile, const Source& source, Signal&) const {
    rows.template load<From * 8, To * 8>(tile, source, picks);
  }
};
template <class Rows, class... Pieces>
FW_DEVICE auto loaderOf(const Rows& rows, const ByThreads<Pieces...>& source) {
  return ThreadLoader<Rows, decltype(rows.pick(source))>{rows, rows.pick(source)};
}

template <class Found>
struct TmaLoader {
  u32 thread;
  Found boxes;

  template <int From, int To, class Tile, class Source>
  FW_DEVICE void load(Tile& tile, const Source& source, Signal& signal) const {
    if (thread == 0) boxes.template start<From, To>(tile, 0, signal);
  }
};
template <class Rows, class Find>
FW_DEVICE auto loaderOf(const Rows& rows, const ByTma<Find>& source) {
  auto boxes = source.find(rows.batch, rows.first);
  return TmaLoader<decltype(boxes)>{rows.thread, boxes};
}

/// A thread has a row, and those at the start of a box load it.
template <class Rows, class Found>
struct PageLoader {
  Rows rows;
  Found boxes;
  bool is_whole;

  template <int From, int To, class Tile, class Source>
  FW_DEVICE void load(Tile& tile, const Source& source, Signal& signal) const {
    if (!is_whole)
      loaderOf(rows, source.by_threads).template load<From, To>(tile, source.by_threads, signal);
    else if (rows.thread % Found::rows == 0 && rows.thread < Tile::rows)
      boxes.template start<From, To>(tile, rows.thread, signal);
  }
};
template <int Threads, class Tile, class Index, class... Pieces>
FW_DEVICE auto loaderOf(const TileRows<Threads, Tile, Index>& rows,
                        const ByPages<Pieces...>& source) {
  const bool fits = rows.end - rows.first >= Tile::rows;
  const u32 row = fits ? rows.thread % Tile::rows : 0;
  const auto own = source.find(rows.batch, rows.first + row);
  auto boxes = source.find(rows.batch, rows.first + (row - row % own.rows));
  const bool strays =
      own.at[1] != boxes.at[1] || own.at[2] != boxes.at[2] || own.at[3] != boxes.at[3];
  const bool is_whole = !anyOf<Threads>(strays || !fits);
  return PageLoader<TileRows<Threads, Tile, Index>, decltype(boxes)>{rows, boxes, is_whole};
}

/// For the values of a latent cache.
template <class Rows>
FW_DEVICE auto loaderOf(const Rows&, decltype(nullptr)) {
  return nullptr;
}

}  // namespace fw
