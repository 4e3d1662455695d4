// What the two skeletons of attention get: the generated pieces, and their tasks and tiles.
// A `Shape` has the constants of AttentionSchedule.
namespace fw {

template <class T>
FW_DEVICE T fromLane(T value, int lane) {
  return shuffle(value, [&](u32 word) { return wordFromLane(word, lane); });
}

// The generated pieces. All take the batch first, and get only rows and keys that exist.

/// The checked indices that a gathered row's place follows from, such as its page.
template <class Index, int Count>
struct Picks {
  static constexpr bool is_empty = Count == 0;
  Index at[Count + is_empty];
};
/// `pick(batch, row)` gives those, and may start the row on its way to L2. `load(batch, row,
/// picks)` gives a function of a vector's number, whether it is wanted, and its place. That writes
/// 8 elements or zeros, or starts to copy them.
template <class Pick, class Load>
struct ByThreads {
  Pick pick;
  Load load;
};
template <class Query, class Key, class Value>
struct Sources {
  Query query;
  Key key;
  Value value;
};
/// `hides` is for a row and a key. `hides_all` and `shows_all` are for a row and the keys from a
/// first to a last, and may say false in doubt. `may_skip` is the same for all rows and keys. If it
/// says false, a hidden key may have a logit of NaN, and `hides_all` says false too. Each may be
/// nullptr.
template <class Hides, class HidesAll, class ShowsAll, class MaySkip>
struct Mask {
  Hides hides;
  HidesAll hides_all;
  ShowsAll shows_all;
  MaySkip may_skip;
};
/// Of a row, a key and their score. `visible` is only for a key that the mask shows, and leaves out
/// a last factor, which the exponential then gets for free.
template <class Any, class Visible>
struct Logits {
  Any any;
  Visible visible;
  f32 factor;

  /// The factor must keep the order of the logits, and stay a normal number times log2(e).
  FW_DEVICE bool usesVisible(bool is_plain) const {
    return is_plain && factor > 1e-30f && factor < 1e30f;
  }
  FW_DEVICE f32 scaleOf(bool is_plain) const { return usesVisible(is_plain) ? factor : 1; }
};
template <class... Pieces>
ByThreads(Pieces...) -> ByThreads<Pieces...>;
template <class... Pieces>
Sources(Pieces...) -> Sources<Pieces...>;
template <class... Pieces>
Mask(Pieces...) -> Mask<Pieces...>;
template <class Any, class Visible>
Logits(Any, Visible, f32) -> Logits<Any, Visible>;

template <class Piece>
constexpr bool is_given = true;
template <>
constexpr bool is_given<decltype(nullptr)> = false;

/// A block's rows of one batch, over some of that batch's tiles.
template <class Index, class Shape>
struct Task {
  Index rows, keys;
  Index batch, split, first_row;
  /// So many tasks take runs of the tiles in turns.
  Index turns, turn;
  /// Of those that fall to it.
  Index first_tile, max_end_tile;

  /// Over a stretch of all the tiles instead.
  FW_DEVICE Task over(Index first, Index end) const {
    return {rows, keys, batch, split, first_row, 1, 0, first, end};
  }
  /// It only stores that it saw no key.
  FW_DEVICE bool isIdle() const { return max_end_tile == 0; }
  FW_DEVICE Index endTile() const {
    const Index all = (keys - 1) / Shape::keys + 1;
    const Index round = turns * Shape::tiles_per_run;
    const Index rest = minimum<Index>(maximum<Index>(all % round - turn * Shape::tiles_per_run, 0),
                                      Shape::tiles_per_run);
    return minimum<Index>(all / round * Shape::tiles_per_run + rest, max_end_tile);
  }
  FW_DEVICE Index firstKeyOf(Index tile) const {
    return ((tile / Shape::tiles_per_run * turns + turn) * Shape::tiles_per_run +
            tile % Shape::tiles_per_run) *
           Shape::keys;
  }
  /// These give the last that exists in place of one that does not.
  FW_DEVICE Index rowAt(int place) const {
    return first_row + minimum<Index>(place, rows - 1 - first_row);
  }
  FW_DEVICE Index keyAt(Index first_key, int place) const {
    return first_key + minimum<Index>(place, keys - 1 - first_key);
  }
};

template <class Index, class Shape>
struct Tasks {
  Index batches, rows, keys, splits;

  FW_DEVICE Index rowBlocks() const { return (rows - 1) / Shape::rows + 1; }
  FW_DEVICE Index count() const { return splits * batches * rowBlocks(); }
  /// The longest come first: under a causal mask the last rows, and among sequences of unequal
  /// lengths the first split.
  FW_DEVICE Task<Index, Shape> operator[](Index number) const {
    const Index outer = number / rowBlocks();
    const Index first_row = (rowBlocks() - 1 - number % rowBlocks()) * Shape::rows;
    const Index split = outer / batches;
    return {rows, keys, outer % batches, split, first_row, splits, split, 0, keys};
  }
};

template <class Index>
struct KeyTile {
  Index first_key = -1;
  /// All its keys exist, and the mask shows them to all rows.
  bool is_plain = false;

  FW_DEVICE bool exists() const { return first_key >= 0; }
};

/// Goes through the tiles of a task that its mask does not hide. The block's first Threads threads
/// call it together.
template <int Threads, class Index, class Shape, class Pieces>
class TileFinder {
 public:
  FW_DEVICE TileFinder(const Task<Index, Shape>& task, const Pieces& mask, int thread)
      : task_(task), mask_(mask), thread_(thread) {}

  FW_DEVICE KeyTile<Index> next() {
    while (tile_ < shown_end_ || (skipHidden(), tile_ < end_)) {
      testAhead();
      const Index first_key = task_.firstKeyOf(tile_++);
      const bool is_whole = task_.keys - first_key >= Shape::keys;
      if constexpr (!is_given<decltype(mask_.hides)>) {
        return {first_key, is_whole};
      } else if (tile_ <= shown_end_) {
        return {first_key, is_whole};
      } else if constexpr (is_given<decltype(mask_.shows_all)>) {
        return {first_key, is_whole && holdsForAllRows(mask_.shows_all, first_key, first_key)};
      } else {
        const auto [sees, misses] = look(first_key);
        if (anyOf<Threads>(sees) || !maySkip())
          return {first_key, is_whole && !anyOf<Threads>(misses)};
      }
    }
    return {};
  }

 private:
  FW_DEVICE bool maySkip() const {
    if constexpr (is_given<decltype(mask_.may_skip)>) return mask_.may_skip(0, 0, 0);
    return true;
  }

  template <class Test>
  FW_DEVICE bool holdsForAllRows(const Test& test, Index first_tile, Index last_tile) const {
    static_assert(Threads >= Shape::rows);
    const Index last_key = task_.keyAt(last_tile, Shape::keys - 1);
    return !anyOf<Threads>(
        !test(task_.batch, task_.rowAt(thread_ % Shape::rows), first_tile, last_key));
  }

  /// Most tiles are shown whole, and one test can tell that of several.
  FW_DEVICE void testAhead() {
    constexpr int tiles = 8;
    if (tile_ < tested_end_) return;
    tested_end_ = minimum<Index>(tile_ + tiles, end_);
    if constexpr (is_given<decltype(mask_.shows_all)>) {
      if (holdsForAllRows(mask_.shows_all, task_.firstKeyOf(tile_),
                          task_.firstKeyOf(tested_end_ - 1)))
        shown_end_ = tested_end_;
    } else if constexpr (is_given<decltype(mask_.hides)> && !Shape::masks_rows) {
      bool hides = false;
      UNROLL for (int start = 0; start < tiles * Shape::keys; start += Threads) {
        const u32 place = start + thread_;
        const Index tile = minimum<Index>(tile_ + place / Shape::keys, tested_end_ - 1);
        hides |=
            mask_.hides(task_.batch, 0, task_.keyAt(task_.firstKeyOf(tile), place % Shape::keys));
      }
      if (!anyOf<Threads>(hides)) shown_end_ = tested_end_;
    }
  }

  /// In strides that grow, so that a long hidden stretch costs few tests.
  FW_DEVICE void skipHidden() {
    if constexpr (is_given<decltype(mask_.hides_all)>) {
      for (Index stride = 1; tile_ < end_;) {
        stride = minimum(stride, end_ - tile_);
        const Index last_tile = task_.firstKeyOf(tile_ + stride - 1);
        if (holdsForAllRows(mask_.hides_all, task_.firstKeyOf(tile_), last_tile)) {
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

  struct Sight {
    bool sees = false;
    /// Where rows differ, making sure would take as long as the masking that it saves.
    bool misses = Shape::masks_rows;
  };

  FW_DEVICE Sight look(Index first_key) const {
    constexpr int rows_at_once = Shape::masks_rows ? 16 : 1;
    const int rows = Shape::masks_rows ? minimum<Index>(Shape::rows, task_.rows) : 1;
    Sight sight;
    for (int place = thread_; place < Shape::keys; place += Threads) {
      const Index key = task_.keyAt(first_key, place);
      bool is_seen = false;
      NO_UNROLL for (int start = 0; start < rows && !is_seen; start += rows_at_once) {
        UNROLL for (int row = 0; row < rows_at_once; ++row) {
          is_seen |= !mask_.hides(task_.batch, task_.rowAt(start + row), key);
        }
      }
      sight = {sight.sees || is_seen, sight.misses || !is_seen};
    }
    return sight;
  }

  const Task<Index, Shape>& task_;
  const Pieces& mask_;
  int thread_;
  Index tile_ = task_.first_tile;
  Index end_ = task_.endTile();
  Index tested_end_ = 0, shown_end_ = 0;
};

}  // namespace fw
