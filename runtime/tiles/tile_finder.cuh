// Goes through the tiles of a task, and skips those that its mask hides from all its rows.
namespace fw {

/// A tile of the stream axis, or none.
template <class Index>
struct StreamTile {
  Index start = -1;
  /// All its positions exist, and the mask shows them to all rows.
  bool is_unmasked = false;

  FW_DEVICE bool exists() const { return start >= 0; }
};

/// The block's first Threads threads call it together, and all get the same answers.
template <int Threads, class Index, class Shape, class MaskPieces>
class TileFinder {
 public:
  FW_DEVICE TileFinder(const Task<Index, Shape>& task, const MaskPieces& mask, int thread)
      : task_(task), mask_(mask), thread_(thread) {}

  /// The next tile that some row may see, or none at the end of the task.
  FW_DEVICE StreamTile<Index> next() {
    while (true) {
      if constexpr (has_sorted_test) {
        if (tile_ < tested_end_ && isShownAndSorted(tile_)) return {task_.startOf(tile_++), true};
      }
      // A helper that returned this test as a bool would add a branch to the common path.
      if (tile_ >= shown_end_) {
        skipHidden();
        if (tile_ >= end_) return {};
      }
      testAhead();
      const Index start = task_.startOf(tile_++);
      const bool is_whole = task_.stream_length - start >= Shape::stream_tile;
      if constexpr (!is_given<decltype(mask_.hides)>) {
        return {start, is_whole};
      } else if (tile_ <= shown_end_) {
        return {start, is_whole};
      } else if constexpr (is_given<decltype(mask_.shows_all)>) {
        return {start, is_whole && holdsForAllRows(mask_.shows_all, start, start)};
      } else {
        if constexpr (has_sorted_test) {
          if (isShownAndSorted(tile_ - 1)) return {start, true};
        }
        if (Shape::masks_rows && showsAnEnd(start)) return {start, false};
        const auto [shows_some, hides_some] = testEachPosition(start);
        if (anyOf<Threads>(shows_some) || !maySkip())
          return {start, is_whole && !anyOf<Threads>(hides_some)};
      }
    }
  }

 private:
  static constexpr bool has_sorted_test = is_given<decltype(MaskPieces::sorted.shows_all)>;

  FW_DEVICE bool maySkip() const {
    if constexpr (is_given<decltype(mask_.may_skip)>) return mask_.may_skip(0, 0, 0);
    return true;
  }

  /// Applies `hides_all` or `shows_all` to the tiles from `first_start` to `last_start`, with a
  /// thread for each row.
  template <class Test>
  FW_DEVICE bool holdsForAllRows(const Test& test, Index first_start, Index last_start) const {
    static_assert(Threads >= Shape::rows);
    const Index last = task_.positionAt(last_start, Shape::stream_tile - 1);
    return !anyOf<Threads>(
        !test(task_.batch, task_.rowAt(thread_ % Shape::rows), first_start, last));
  }

  /// Whether the labels are in order, as far as this thread's pairs of neighbours show.
  FW_DEVICE bool isSortedForThread(Index first, Index last) const {
    bool is_sorted = true;
    if constexpr (is_given<decltype(mask_.sorted.is_in_order)>) {
      for (Index position = first + thread_; position < last; position += Threads)
        is_sorted &= mask_.sorted.is_in_order(task_.batch, 0, position, position + 1);
    }
    return is_sorted;
  }

  FW_DEVICE bool hidesAll(Index first_start, Index last_start) const {
    if constexpr (is_given<decltype(mask_.hides_all)>) {
      if (holdsForAllRows(mask_.hides_all, first_start, last_start)) return true;
    }
    if constexpr (is_given<decltype(mask_.sorted.hides_all)>) {
      // That test reads only the ends of the span, so it comes first.
      const Index last = task_.positionAt(last_start, Shape::stream_tile - 1);
      return holdsForAllRows(mask_.sorted.hides_all, first_start, last_start) &&
             !anyOf<Threads>(!isSortedForThread(first_start, last));
    }
    return false;
  }

  /// Whether some row sees the tile's first or last position, with a thread for each row. Most
  /// tiles that are partly shown pass, and then need no test of each position.
  FW_DEVICE bool showsAnEnd(Index start) const {
    const Index row = task_.rowAt(thread_ % Shape::rows);
    const Index last = task_.positionAt(start, Shape::stream_tile - 1);
    return anyOf<Threads>(!mask_.hides(task_.batch, row, start) ||
                          !mask_.hides(task_.batch, row, last));
  }

  /// Whether this thread finds that the tile may not be whole, shown and sorted.
  FW_DEVICE bool doubts(Index tile) const {
    const Index start = task_.startOf(tile);
    const Index last = task_.positionAt(start, Shape::stream_tile - 1);
    const Index row = task_.rowAt(thread_ % Shape::rows);
    return (last - start < Shape::stream_tile - 1) | !isSortedForThread(start, last) |
           !mask_.sorted.shows_all(task_.batch, row, start, last);
  }

  /// For one of the tiles that `testAhead` has just covered.
  FW_DEVICE bool isShownAndSorted(Index tile) const {
    return !anyOf<Threads>((doubts_ >> (tested_end_ - 1 - tile)) % 2 != 0);
  }

  /// Most tiles are shown whole, and one test can establish that for the next several.
  FW_DEVICE void testAhead() {
    constexpr int tiles = 8;
    if (tile_ < tested_end_) return;
    tested_end_ = minimum<Index>(tile_ + tiles, end_);
    if constexpr (is_given<decltype(mask_.shows_all)>) {
      if (holdsForAllRows(mask_.shows_all, task_.startOf(tile_), task_.startOf(tested_end_ - 1)))
        shown_end_ = tested_end_;
    } else if constexpr (has_sorted_test) {
      // A table of blocks answers only for one tile at a time. The tests of all these tiles still
      // wait for their loads together.
      doubts_ = 0;
      for (Index tile = tile_; tile < tested_end_; ++tile) doubts_ = doubts_ << 1 | doubts(tile);
    } else if constexpr (is_given<decltype(mask_.hides)> && !Shape::masks_rows) {
      bool hides = false;
      UNROLL for (int first = 0; first < tiles * Shape::stream_tile; first += Threads) {
        const u32 offset = first + thread_;
        const Index tile = minimum<Index>(tile_ + offset / Shape::stream_tile, tested_end_ - 1);
        const Index position = task_.positionAt(task_.startOf(tile), offset % Shape::stream_tile);
        hides |= mask_.hides(task_.batch, 0, position);
      }
      if (!anyOf<Threads>(hides)) shown_end_ = tested_end_;
    }
  }

  /// A galloping search for the next tile that `hidesAll` does not rule out. A long hidden stretch
  /// then costs few tests.
  FW_DEVICE void skipHidden() {
    if constexpr (is_given<decltype(mask_.hides_all)> ||
                  is_given<decltype(mask_.sorted.hides_all)>) {
      for (Index stride = 1; tile_ < end_;) {
        stride = minimum(stride, end_ - tile_);
        const Index last_start = task_.startOf(tile_ + stride - 1);
        if (hidesAll(task_.startOf(tile_), last_start)) {
          tile_ += stride;
          stride *= 4;
        } else if (stride == 1) {
          return;
        } else {
          stride = 1;
        }
      }
    }
  }

  /// What one thread has found out about its positions of a tile.
  struct Visibility {
    bool shows_some = false;
    /// A mask that differs among rows is assumed to hide something. To rule that out would take as
    /// long as the masking that it could save.
    bool hides_some = Shape::masks_rows;
  };

  /// For a mask that cannot be judged from the two ends of a tile.
  FW_DEVICE Visibility testEachPosition(Index start) const {
    constexpr int rows_at_once = Shape::masks_rows ? 16 : 1;
    const int rows = Shape::masks_rows ? minimum<Index>(Shape::rows, task_.rows) : 1;
    Visibility found;
    for (int offset = thread_; offset < Shape::stream_tile; offset += Threads) {
      const Index position = task_.positionAt(start, offset);
      bool is_shown = false;
      NO_UNROLL for (int first = 0; first < rows && !is_shown; first += rows_at_once) {
        UNROLL for (int row = 0; row < rows_at_once; ++row) {
          is_shown |= !mask_.hides(task_.batch, task_.rowAt(first + row), position);
        }
      }
      found = {found.shows_some || is_shown, found.hides_some || !is_shown};
    }
    return found;
  }

  const Task<Index, Shape>& task_;
  const MaskPieces& mask_;
  int thread_;
  // These are numbers of the task's tiles.
  Index tile_ = task_.first_tile;
  Index end_ = task_.endTile();
  /// `testAhead` has covered the tiles before `tested_end_`, and those before `shown_end_` passed.
  Index tested_end_ = 0, shown_end_ = 0;
  /// With a sorted test: a bit for each of the last tiles before `tested_end_` that it `doubts`.
  u32 doubts_ = 0;
};

}  // namespace fw
