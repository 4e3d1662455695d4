// What the two skeletons of attention share: their tasks, their loads and the running softmax.
//
// Both get a `Shape`, whose constants are those of AttentionSchedule. In both, a warp has 16 rows
// of a product, and a thread has two neighbouring columns of every 8, in two rows that are 8 apart.
namespace fw {

template <class T>
FW_DEVICE T fromLane(T value, int lane) {
  u32 words[sizeof(T) / 4];
  memcpy(words, &value, sizeof(T));
  UNROLL for (u32& word : words) word = wordFromLane(word, lane);
  memcpy(&value, words, sizeof(T));
  return value;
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
/// `hides` is for a row and a key. The others are for a row and the keys from a first to a last,
/// and may say false in doubt. Each may be nullptr.
template <class Hides, class HidesAll, class ShowsAll>
struct Mask {
  Hides hides;
  HidesAll hides_all;
  ShowsAll shows_all;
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

FW_DEVICE f32 minusInfinity() {
  return bitCast<f32>(0xff800000u);
}
FW_DEVICE f32 floatFromPartner(f32 x, int distance) {
  return bitCast<f32>(wordFromPartner(bitCast<u32>(x), distance));
}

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
    const Index round = turns * Shape::run;
    const Index rest =
        minimum<Index>(maximum<Index>(all % round - turn * Shape::run, 0), Shape::run);
    return minimum<Index>(all / round * Shape::run + rest, max_end_tile);
  }
  FW_DEVICE Index firstKeyOf(Index tile) const {
    return ((tile / Shape::run * turns + turn) * Shape::run + tile % Shape::run) * Shape::keys;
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
        if (anyOf<Threads>(sees)) return {first_key, is_whole && !anyOf<Threads>(misses)};
      }
    }
    return {};
  }

 private:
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

/// Two steps of a product's result lie in the threads as its first operand must.
template <class T, int Steps>
FW_DEVICE void packWeights(u32 (&packed)[Steps / 2][4], const f32 (&weights)[Steps][4]) {
  UNROLL for (int step = 0; step < Steps; ++step) {
    UNROLL for (int row = 0; row < 2; ++row) {
      packed[step / 2][step % 2 * 2 + row] =
          T::pair(weights[step][2 * row], weights[step][2 * row + 1]);
    }
  }
}

/// A thread's two rows, with Steps steps of 8 columns of their outputs.
template <class Index, class Shape, int Steps>
class RunningRows {
 public:
  struct alignas(16) Statistics {
    f32 max[2] = {minusInfinity(), minusInfinity()};
    /// Of the thread's own columns.
    f32 sum[2] = {};
  };
  Statistics statistics;
  f32 outputs[Steps][4] = {};

  FW_DEVICE RunningRows(const Task<Index, Shape>& task, int warp_row, int lane)
      : task_(task), row_(warp_row + lane / 4), in_quad_(lane % 4) {}

  /// The scores are those from place `start` of the tile on.
  template <int KeySteps, class Pieces>
  FW_DEVICE void toLogits(f32 (&scores)[KeySteps][4], KeyTile<Index> tile, int start,
                          const Pieces& logits) const {
    if (logits.usesVisible(tile.is_plain)) {
      return replaceEach(scores, start, [&](Index row, int place, f32 score) {
        return logits.visible(task_.batch, row, tile.first_key + place, score);
      });
    }
    replaceEach(scores, start, [&](Index row, int place, f32 score) {
      const f32 logit = logits.any(task_.batch, row, task_.keyAt(tile.first_key, place), score);
      return place < task_.keys - tile.first_key ? logit : minusInfinity();
    });
  }

  /// Turns logits, which still lack `scale`, into weights. The outputs must be rescaled before they
  /// take those.
  template <int KeySteps>
  FW_DEVICE void weigh(f32 (&logits)[KeySteps][4], f32 scale) {
    f32 shifts[2];
    UNROLL for (int row = 0; row < 2; ++row) {
      f32 maxima[2] = {logits[0][2 * row], logits[0][2 * row + 1]};
      UNROLL for (int step = 1; step < KeySteps; ++step) {
        UNROLL for (int own = 0; own < 2; ++own) {
          maxima[own] = maximum(maxima[own], logits[step][2 * row + own]);
        }
      }
      f32 max = maximum(maximum(maxima[0], maxima[1]) * scale, statistics.max[row]);
      max = maximum(max, floatFromPartner(max, 1));
      shifts[row] = raise(row, maximum(max, floatFromPartner(max, 2)));
    }
    // One multiply-add shifts and scales a logit, but the scaled shift is rounded first.
    if (anyInWarp(maximum(fabsf(shifts[0]), fabsf(shifts[1])) > max_scaled_shift)) {
      UNROLL for (int own = 0; own < 4; ++own) {
        UNROLL for (int step = 0; step < KeySteps; ++step) logits[step][own] =
            logits[step][own] * scale - shifts[own / 2];
      }
      shifts[0] = shifts[1] = 0;
      scale = 1;
    }
    f32 sums[4] = {};
    UNROLL for (int step = 0; step < KeySteps; ++step) {
      UNROLL for (int own = 0; own < 4; ++own) {
        const f32 weight =
            fastExp2(fmaf(logits[step][own], scale * log2_e, shifts[own / 2] * -log2_e));
        sums[own] = step == 0 ? weight : sums[own] + weight;
        logits[step][own] = weight;
      }
    }
    UNROLL for (int row = 0; row < 2; ++row) {
      statistics.sum[row] =
          fmaf(statistics.sum[row], factors_[row], sums[2 * row] + sums[2 * row + 1]);
    }
  }

  /// In place of `weigh`, where another thread has the weights of the same rows.
  FW_DEVICE void follow(const Statistics& theirs) {
    UNROLL for (int row = 0; row < 2; ++row) raise(row, theirs.max[row]);
    statistics = theirs;
  }

  FW_DEVICE void rescale() {
    UNROLL for (int step = 0; step < Steps; ++step) {
      UNROLL for (int own = 0; own < 4; ++own) outputs[step][own] *= factors_[own / 2];
    }
  }

  /// `store(batch, split, row, max, sum)` gives a function of a vector's number and its 8 outputs,
  /// which are not yet divided by the sum.
  template <class Store>
  FW_DEVICE void finish(int first_step, const Store& store) const {
    UNROLL for (int row = 0; row < 2; ++row) {
      f32 sum = statistics.sum[row] + floatFromPartner(statistics.sum[row], 1);
      sum += floatFromPartner(sum, 2);
      const bool exists = row_ + row * 8 < task_.rows - task_.first_row;
      if (!anyInWarp(exists)) return;
      f32 vectors[(Steps + 3) / 4][8];
      UNROLL for (int step = 0; step < Steps; step += 4) gather(vectors[step / 4], row, step);
      if (!exists) continue;
      const auto storeVector = store(task_.batch, task_.split, task_.first_row + row_ + row * 8,
                                     statistics.max[row], sum);
      UNROLL for (int start = 0; start < Steps; start += 4) {
        const int step = start + in_quad_;
        if (step < Steps && (first_step + step) * 8 < Shape::width)
          storeVector(first_step + step, vectors[start / 4]);
      }
    }
  }

 private:
  static constexpr f32 log2_e = 1.442695041f;
  /// Up to here, rounding a scaled shift changes a weight by less than 2^-15 of it.
  static constexpr f32 max_scaled_shift = 128;

  template <int KeySteps, class Logit>
  FW_DEVICE void replaceEach(f32 (&scores)[KeySteps][4], int start, const Logit& logit) const {
    UNROLL for (int step = 0; step < KeySteps; ++step) {
      UNROLL for (int own = 0; own < 4; ++own) {
        const int place = start + step * 8 + in_quad_ * 2 + own % 2;
        scores[step][own] = logit(task_.rowAt(row_ + own / 2 * 8), place, scores[step][own]);
      }
    }
  }

  /// Returns what to subtract from the row's logits.
  FW_DEVICE f32 raise(int row, f32 max) {
    const f32 shift = max == minusInfinity() ? 0 : max;
    factors_[row] = fastExp2((statistics.max[row] - shift) * log2_e);
    statistics.max[row] = max;
    return shift;
  }

  /// The four threads of a row each get a whole one of four steps, by a transposition.
  FW_DEVICE void gather(f32 (&vector)[8], int row, int first_step) const {
    UNROLL for (int i = 0; i < 8; ++i) {
      vector[i] = outputs[minimum(first_step + i / 2, Steps - 1)][2 * row + i % 2];
    }
    UNROLL for (int distance = 1; distance <= 2; ++distance) {
      const bool is_upper = (in_quad_ & distance) != 0;
      UNROLL for (int low = 0; low < 8; ++low) {
        if ((low / 2 & distance) != 0) continue;
        const int high = low + 2 * distance;
        const f32 theirs = floatFromPartner(is_upper ? vector[low] : vector[high], distance);
        vector[low] = is_upper ? theirs : vector[low];
        vector[high] = is_upper ? vector[high] : theirs;
      }
    }
  }

  /// A reference into the object that holds this one would keep both out of registers.
  Task<Index, Shape> task_;
  /// The upper one, within the block.
  int row_;
  int in_quad_;
  f32 factors_[2] = {};
};

}  // namespace fw
