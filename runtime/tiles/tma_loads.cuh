// The swizzled tiles that wgmma reads, and the three ways in which a producer fills one: by TMA, by
// TMA page by page, or by its threads.
//
// Filling has two steps, so that the first can run a tile or two ahead of the second:
// 1. All producer threads call `loaderOf(rows, operand)`, which finds where the rows are.
// 2. `loader.load<From, To>(tile, operand, mbarrier)` starts to load the tile's chunks from `From`
//    up to `To`. It announces the bytes of any TMA copy to the mbarrier, but does not arrive on it.
namespace fw {

/// Rows of 16-bit numbers with the 128-byte swizzle. A *chunk* is 64 columns of all the rows.
template <class T, int Rows, int Columns>
struct SwizzledTile {
  static constexpr int rows = Rows, columns = Columns, chunks = (Columns + 63) / 64;
  static constexpr int threads_per_row = 8;
  T elements[chunks][Rows][64];

  /// The address of a vector of 8 elements in the first chunk.
  FW_DEVICE T* at(int row, int vector) { return &elements[0][row][(vector ^ row % 8u) * 8]; }
  /// The elements between two vectors that are so far apart. Both must be multiples of 8.
  FW_DEVICE static int distance(int rows, int vectors) { return offsetOf(rows, vectors * 8) * 8; }
  /// The low half of the tile's wgmma matrix descriptor.
  FW_DEVICE u32 descriptor() const { return sharedAddressOf(this) / 16 | offsetOf(0, 64) << 16; }
  /// What to add to the descriptor for a matrix that starts there, in units of 16 bytes.
  FW_DEVICE static u32 offsetOf(u32 row, u32 column) {
    return (column / 64 * Rows + row) * 8 + column % 64 / 8;
  }

  /// Issues the wgmmas that multiply its 64 rows from `first_row` on by the transposed rows of
  /// `right`, over the columns from `From` up to `To`. With `Adds`, they add to the scores.
  template <int From = 0, int To = Columns, bool Adds = false, class Right>
  FW_DEVICE void issueRowProducts(f32 (*scores)[4], int first_row, const Right& right) const {
    const u32 a = descriptor() + offsetOf(first_row, 0);
    const u32 b = right.descriptor();
    UNROLL for (int column = From; column < To; column += 16) {
      wgmmaFromShared(scores, a + offsetOf(0, column), b + Right::offsetOf(0, column),
                      Adds || column > From, T(), WgmmaColumns<Right::rows>());
    }
  }

  /// Issues the wgmmas that add to `sums` the product of `left` with Steps steps of 8 columns of
  /// this tile, from `first_column` on.
  template <int Steps>
  FW_DEVICE void issueAccumulation(f32 (*sums)[4], const u32 (&left)[Rows / 16][4],
                                   int first_column) const {
    constexpr int at_once = Steps % 16 == 0 ? 128 : 64;
    const u32 b = descriptor() + offsetOf(0, first_column);
    UNROLL for (int row = 0; row < Rows; row += 16) {
      UNROLL for (int column = 0; column < Steps * 8; column += at_once) {
        wgmmaFromRegisters(sums + column / 8, left[row / 16], b + offsetOf(row, column), T(),
                           WgmmaColumns<at_once>());
      }
    }
  }
};

/// Where TMA finds Rows consecutive rows of an operand. It copies them as one box for each chunk.
template <int Rows, bool IsReadOnce>
struct TmaRows {
  static constexpr int rows = Rows;
  const TensorMap* map;
  /// The coordinates after the column: the first row, and then its batch or its page.
  i32 at[4];

  /// Copies them to the tile's rows from `row` on.
  template <int From, int To, class Tile>
  FW_DEVICE void load(Tile& tile, u32 row, MBarrier& mbarrier) const {
    mbarrier.expectBytes((To - From) * Rows * sizeof(tile.elements[0][0]));
    UNROLL for (int chunk = From; chunk < To; ++chunk) {
      tmaLoad(tile.elements[chunk][row], *map, {chunk * 64, at[0], at[1], at[2], at[3]}, IsReadOnce,
              mbarrier);
    }
  }
};

/// An operand that TMA loads. `find(batch, row)` returns the TmaRows that start at that row.
template <class Find>
struct ByTma {
  Find find;
};
template <class Find>
ByTma(Find) -> ByTma<Find>;

/// A paged operand. TMA loads a tile if each of its boxes lies within one page, and so has no row
/// past the end of its sequence. Threads load any other tile.
template <class Find, class Fallback>
struct ByPages {
  Find find;
  Fallback by_threads;
};
template <class... Pieces>
ByPages(Pieces...) -> ByPages<Pieces...>;

template <class Operand>
constexpr bool is_always_tma = false;
template <class Find>
constexpr bool is_always_tma<ByTma<Find>> = true;

template <class Rows, class Indices>
struct ThreadLoader {
  Rows rows;
  Indices indices;

  template <int From, int To, class Tile, class Operand>
  FW_DEVICE void load(Tile& tile, const Operand& operand, MBarrier&) const {
    rows.template load<From * 8, To * 8>(tile, operand, indices);
  }
};
template <class Rows, class... Pieces>
FW_DEVICE auto loaderOf(const Rows& rows, const ByThreads<Pieces...>& operand) {
  return ThreadLoader<Rows, decltype(rows.locate(operand))>{rows, rows.locate(operand)};
}

/// One thread issues the copies of the whole tile.
template <class Source>
struct TmaLoader {
  u32 thread;
  Source source;

  template <int From, int To, class Tile, class Operand>
  FW_DEVICE void load(Tile& tile, const Operand&, MBarrier& mbarrier) const {
    if (thread == 0) source.template load<From, To>(tile, 0, mbarrier);
  }
};
template <class Rows, class Find>
FW_DEVICE auto loaderOf(const Rows& rows, const ByTma<Find>& operand) {
  auto source = operand.find(rows.batch, rows.first);
  return TmaLoader<decltype(source)>{rows.thread, source};
}

/// Thread i looks up the page of the tile's row i. The threads whose rows start a box issue its
/// copy.
template <class Rows, class Source>
struct PageLoader {
  Rows rows;
  Source source;
  bool uses_tma;

  template <int From, int To, class Tile, class Operand>
  FW_DEVICE void load(Tile& tile, const Operand& operand, MBarrier& mbarrier) const {
    if (!uses_tma)
      loaderOf(rows, operand.by_threads)
          .template load<From, To>(tile, operand.by_threads, mbarrier);
    else if (rows.thread % Source::rows == 0 && rows.thread < Tile::rows)
      source.template load<From, To>(tile, rows.thread, mbarrier);
  }
};
template <int Threads, class Tile, class Index, class... Pieces>
FW_DEVICE auto loaderOf(const TileRows<Threads, Tile, Index>& rows,
                        const ByPages<Pieces...>& operand) {
  const bool all_rows_exist = rows.end - rows.first >= Tile::rows;
  const u32 row = all_rows_exist ? rows.thread % Tile::rows : 0;
  const auto of_row = operand.find(rows.batch, rows.first + row);
  auto of_box = operand.find(rows.batch, rows.first + (row - row % of_row.rows));
  const bool leaves_page =
      of_row.at[1] != of_box.at[1] || of_row.at[2] != of_box.at[2] || of_row.at[3] != of_box.at[3];
  const bool uses_tma = !anyOf<Threads>(leaves_page || !all_rows_exist);
  return PageLoader<TileRows<Threads, Tile, Index>, decltype(of_box)>{rows, of_box, uses_tma};
}

/// An operand that shares the tile of another needs no loader.
template <class Rows>
FW_DEVICE auto loaderOf(const Rows&, decltype(nullptr)) {
  return nullptr;
}

}  // namespace fw
