// The tile schedulers, which say which tasks a block runs. There is one for each value of
// TileScheduler in src/schedule/tile_schedule.h.
//
// All threads of a block construct the scheduler together, and a block barrier must follow. Then
// each thread calls `next(task, with_idle)` until it returns false, and all get the same tasks. A
// producer passes false for `with_idle`, since an idle task loads nothing.
namespace fw {

/// The shared memory that a constructor may use: 16 bytes for each unit (see EqualShares).
constexpr int scheduler_scratch_bytes = 2048 * 16;

/// The work of one block. It stays in shared memory, since consumers have no registers to spare.
/// LongestFirst uses only `start.unit`.
struct BlockShare {
  struct Place {
    u32 unit, tile;
  };
  Place start, end;
  /// The split under which the block stores its part of the first unit.
  u32 first_split;
  /// Bit r is set if task `block + r * blocks` is idle. This block stores its empty result.
  u32 idle_rounds;
};

/// The number of tiles up to the last one that the task's last row may see, by binary search. It
/// only balances the load, so the results are right even for a mask on which it is wrong.
template <class Index, class Shape, class HidesAll>
FW_DEVICE u32 expectedTiles(const Task<Index, Shape>& task, const HidesAll& hides_all) {
  constexpr Index most = 1 << 19;
  u32 low = 0;
  u32 high = minimum<Index>((task.stream_length - 1) / Shape::stream_tile + 1, most);
  while (low < high) {
    const u32 middle = (low + high) / 2;
    if (hides_all(task.batch, task.rowAt(Shape::rows - 1), Index(middle) * Shape::stream_tile,
                  task.stream_length - 1))
      high = middle;
    else
      low = middle + 1;
  }
  return low;
}

/// The number of tiles ahead of the first one that the task's first row may see, as a sliding
/// window has them. It is at most `end`, and like `expectedTiles` it only balances the load.
template <class Index, class Shape, class HidesAll>
FW_DEVICE u32 leadingHiddenTiles(const Task<Index, Shape>& task, const HidesAll& hides_all,
                                 u32 end) {
  u32 low = 0;
  u32 high = end;
  // Most masks show the first tile, and then one test is enough.
  for (u32 middle = 0; low < high; middle = (low + high) / 2) {
    const Index last = task.positionAt(Index(middle) * Shape::stream_tile, Shape::stream_tile - 1);
    if (hides_all(task.batch, task.rowAt(0), Index(0), last))
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

/// The number of tiles that the task is expected to compute.
template <class Index, class Shape, class HidesAll>
FW_DEVICE u32 visibleTiles(const Task<Index, Shape>& task, const HidesAll& hides_all) {
  const u32 end = expectedTiles(task, hides_all);
  return end - leadingHiddenTiles(task, hides_all, end);
}

/// Persistent blocks take the tasks in rounds, and every other round in reverse order. That evens
/// out tasks whose lengths fall steadily, as under a causal mask.
template <class Index, class Shape>
class RoundRobin {
 public:
  template <class HidesAll>
  FW_DEVICE RoundRobin(const Tasks<Index, Shape>& tasks, const HidesAll&, void*, BlockShare&)
      : tasks_(tasks) {}

  FW_DEVICE bool next(Task<Index, Shape>& task, bool with_idle) {
    if (place_in_round_ >= tasks_left_) return false;
    task = tasks_[tasks_.count() - tasks_left_ + place_in_round_];
    tasks_left_ -= blockCount();
    place_in_round_ = blockCount() - 1 - place_in_round_;
    return true;
  }

 private:
  Tasks<Index, Shape> tasks_;
  Index place_in_round_ = blockNumber();
  Index tasks_left_ = tasks_.count();
};

/// Each block has one task, and the batches are sorted by falling length. The GPU starts blocks in
/// the order of their numbers, so the short tasks fill the gaps at the end.
template <class Index, class Shape>
class LongestFirst {
 public:
  template <class HidesAll>
  FW_DEVICE LongestFirst(const Tasks<Index, Shape>& tasks, const HidesAll& hides_all, void* scratch,
                         BlockShare& share)
      : task_(tasks[blockNumber()]) {
    u32* sort_keys = static_cast<u32*>(scratch);
    const int batches = tasks.batches;
    // The batch's number in the low bits makes the keys distinct.
    for (int batch = threadNumber(); batch < batches; batch += Shape::threads)
      sort_keys[batch] = visibleTiles(tasks[batch * tasks.rowBlocks()], hides_all) * 2048 + batch;
    barrier();
    // In place of batch b, the block takes the batch that b others are longer than.
    for (int batch = threadNumber(); batch < batches; batch += Shape::threads) {
      int longer = 0;
      for (int other = 0; other < batches; ++other) longer += sort_keys[other] > sort_keys[batch];
      if (longer == task_.batch) share.start.unit = batch;
    }
    barrier();
    task_.batch = share.start.unit;
  }

  FW_DEVICE bool next(Task<Index, Shape>& task, bool with_idle) {
    task = task_;
    return calls_++ == 0;
  }

 private:
  Task<Index, Shape> task_;
  int calls_ = 0;
};

/// Stream-K. A *unit* is a block of rows with its whole stream axis. The tiles of all units are
/// laid end to end, and each persistent block takes an equal share of them. The blocks that work on
/// a unit store their partial results as its first splits, and its remaining splits are idle tasks.
template <class Index, class Shape>
class EqualShares {
 public:
  template <class HidesAll>
  FW_DEVICE EqualShares(const Tasks<Index, Shape>& tasks, const HidesAll& hides_all, void* scratch,
                        BlockShare& share)
      : tasks_(tasks), share_(share) {
    const Prefix* prefixes = scanLengths(hides_all, static_cast<Prefix*>(scratch));
    if (threadNumber() != 0) return;
    share = shareOf(blockNumber(), prefixes);
    skipLeadingTiles(share.start, hides_all);
    skipLeadingTiles(share.end, hides_all);
  }

  /// The idle tasks come first, so that they run while the first loads are in flight.
  FW_DEVICE bool next(Task<Index, Shape>& task, bool with_idle) {
    const auto [start, end, first_split, idle_rounds] = share_;
    for (; with_idle && step_ < max_rounds && idle_rounds >> step_ != 0; ++step_) {
      if ((idle_rounds >> step_) % 2 == 0) continue;
      task = tasks_[blockNumber() + step_++ * blockCount()].over(0, 0);
      return true;
    }
    step_ = maximum(step_, max_rounds);
    const u32 unit = start.unit + step_++ - max_rounds;
    if (unit >= units() || unit > end.unit || (unit == end.unit && end.tile == 0)) return false;
    const bool is_first = unit == start.unit;
    const Task<Index, Shape> whole = tasks_[(is_first ? first_split : 0) * units() + unit];
    task =
        whole.over(is_first ? start.tile : 0, unit == end.unit ? end.tile : tasks_.stream_length);
    return true;
  }

 private:
  /// Starting and finishing a unit takes about as long as this many tiles.
  static constexpr u32 overhead_tiles = 2;
  /// The bits of BlockShare::idle_rounds.
  static constexpr u32 max_rounds = 32;

  /// The sum and the maximum of the lengths of all units up to and including one.
  struct alignas(8) Prefix {
    u32 tiles, longest;
  };

  FW_DEVICE u32 units() const { return tasks_.batches * tasks_.rowBlocks(); }

  /// A Hillis-Steele scan by the whole block, between the two halves of `scratch`.
  template <class HidesAll>
  FW_DEVICE const Prefix* scanLengths(const HidesAll& hides_all, Prefix* scratch) const {
    Prefix* from = scratch;
    for (u32 unit = threadNumber(); unit < units(); unit += Shape::threads) {
      const u32 tiles = visibleTiles(tasks_[unit], hides_all) + overhead_tiles;
      from[unit] = {tiles, tiles};
    }
    barrier();
    for (u32 step = 1; step < units(); step *= 2) {
      Prefix* to = from == scratch ? scratch + units() : scratch;
      for (u32 unit = threadNumber(); unit < units(); unit += Shape::threads) {
        const Prefix earlier = unit >= step ? from[unit - step] : Prefix{};
        to[unit] = {from[unit].tiles + earlier.tiles, maximum(from[unit].longest, earlier.longest)};
      }
      from = to;
      barrier();
    }
    return from;
  }

  /// The shares count only visible tiles. This makes a place within a unit count them all.
  template <class HidesAll>
  FW_DEVICE void skipLeadingTiles(BlockShare::Place& place, const HidesAll& hides_all) const {
    if (place.tile == 0 || place.unit >= units()) return;
    const Task<Index, Shape> task = tasks_[place.unit];
    if (leadingHiddenTiles(task, hides_all, 1) > 0)
      place.tile += leadingHiddenTiles(task, hides_all, expectedTiles(task, hides_all));
  }

  FW_DEVICE static u32 startOf(u32 unit, const Prefix* prefixes) {
    return unit > 0 ? prefixes[unit - 1].tiles : 0;
  }

  /// Finds the unit that holds tile number `tile` of all, by binary search.
  FW_DEVICE BlockShare::Place placeOf(u32 tile, const Prefix* prefixes) const {
    u32 unit = 0;
    for (u32 high = units(); unit < high;) {
      const u32 middle = (unit + high) / 2;
      if (prefixes[middle].tiles > tile)
        high = middle;
      else
        unit = middle + 1;
    }
    return {unit, tile - startOf(unit, prefixes)};
  }

  FW_DEVICE BlockShare shareOf(u32 block, const Prefix* prefixes) const {
    const Prefix all = prefixes[units() - 1];
    // The second bound keeps the longest unit from spanning more blocks than it has splits.
    const u32 tiles =
        maximum<u32>((all.tiles - 1) / blockCount(), (all.longest - 1) / u32(tasks_.splits - 1)) +
        1;
    BlockShare share{placeOf(block * tiles, prefixes), placeOf((block + 1) * tiles, prefixes)};
    share.first_split = block - startOf(share.start.unit, prefixes) / tiles;
    for (u32 round = 0, number = block; number < tasks_.count(); ++round, number += blockCount()) {
      const u32 unit = number % units();
      const u32 last_split = (prefixes[unit].tiles - 1) / tiles - startOf(unit, prefixes) / tiles;
      share.idle_rounds |= u32(number / units() > last_split) << round;
    }
    return share;
  }

  Tasks<Index, Shape> tasks_;
  const BlockShare& share_;
  /// It counts the rounds of idle tasks up to `max_rounds`, and from there the block's units.
  u32 step_ = 0;
};

}  // namespace fw
