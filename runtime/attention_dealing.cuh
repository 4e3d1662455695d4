// How the blocks of the wgmma skeleton get their tasks. Each way is a Dealing of the scheduler.
//
// All threads of a block make a dealer together. After a barrier, each asks it for the same tasks,
// of which the producer wants no idle ones. `scratch` is shared memory, of 16 bytes for each batch
// and block of rows.
namespace fw {

constexpr int dealer_scratch_bytes = 2048 * 16;

/// A block's work, of which LongestFirst needs only the start. It stays in shared memory, since
/// consumers have no registers to spare.
struct Stretch {
  struct Place {
    u32 unit, tile;
  };
  Place start, end;
  u32 first_split;
  /// A bit for each of the tasks that are this block's in turn.
  u32 idle_rounds;
};

/// Up to the last that its last row may see. It decides only who does what, and so may be wrong.
template <class Index, class Shape, class Test>
FW_DEVICE u32 tilesToExpect(const Task<Index, Shape>& task, const Test& hides_all) {
  constexpr Index most = 1 << 19;
  u32 low = 0;
  for (u32 high = minimum<Index>((task.keys - 1) / Shape::keys + 1, most); low < high;) {
    const u32 middle = (low + high) / 2;
    if (hides_all(task.batch, task.rowAt(Shape::rows - 1), Index(middle) * Shape::keys,
                  task.keys - 1))
      high = middle;
    else
      low = middle + 1;
  }
  return low;
}

/// Blocks take tasks in rounds, every other one in reverse. That evens out lengths that fall
/// steadily.
template <class Index, class Shape>
class InTurns {
 public:
  template <class Test>
  FW_DEVICE InTurns(const Tasks<Index, Shape>& tasks, const Test&, void*, Stretch&)
      : tasks_(tasks) {}

  FW_DEVICE bool next(Task<Index, Shape>& task, bool with_idle) {
    if (own_ >= rest_) return false;
    task = tasks_[tasks_.count() - rest_ + own_];
    rest_ -= blockCount();
    own_ = blockCount() - 1 - own_;
    return true;
  }

 private:
  Tasks<Index, Shape> tasks_;
  Index own_ = blockNumber();
  Index rest_ = tasks_.count();
};

/// A block has one task. The chip starts blocks in order, so the short ones fill the gaps at the
/// end.
template <class Index, class Shape>
class LongestFirst {
 public:
  template <class Test>
  FW_DEVICE LongestFirst(const Tasks<Index, Shape>& tasks, const Test& hides_all, void* scratch,
                         Stretch& stretch)
      : task_(tasks[blockNumber()]) {
    u32* orders = static_cast<u32*>(scratch);
    const int batches = tasks.batches;
    // The batch's number makes them distinct.
    for (int own = threadNumber(); own < batches; own += Shape::threads)
      orders[own] = tilesToExpect(tasks[own * tasks.rowBlocks()], hides_all) * 2048 + own;
    barrier();
    for (int own = threadNumber(); own < batches; own += Shape::threads) {
      int longer = 0;
      for (int other = 0; other < batches; ++other) longer += orders[other] > orders[own];
      if (longer == task_.batch) stretch.start.unit = own;
    }
    barrier();
    task_.batch = stretch.start.unit;
  }

  FW_DEVICE bool next(Task<Index, Shape>& task, bool with_idle) {
    task = task_;
    return calls_++ == 0;
  }

 private:
  Task<Index, Shape> task_;
  int calls_ = 0;
};

/// A unit is a block of rows with all its keys. Their tiles are laid end to end, and each block
/// takes an equal stretch. A unit's pieces are its first splits, and its other splits are idle.
template <class Index, class Shape>
class EqualShares {
 public:
  template <class Test>
  FW_DEVICE EqualShares(const Tasks<Index, Shape>& tasks, const Test& hides_all, void* scratch,
                        Stretch& stretch)
      : tasks_(tasks), stretch_(stretch) {
    const Sums* sums = sumsOver(hides_all, static_cast<Sums*>(scratch));
    if (threadNumber() == 0) stretch = stretchOf(blockNumber(), sums);
  }

  /// The idle ones come first, while the first loads are on their way.
  FW_DEVICE bool next(Task<Index, Shape>& task, bool with_idle) {
    const auto [start, end, first_split, idle_rounds] = stretch_;
    for (; with_idle && step_ < rounds && idle_rounds >> step_ != 0; ++step_) {
      if ((idle_rounds >> step_) % 2 == 0) continue;
      task = tasks_[blockNumber() + step_++ * blockCount()].over(0, 0);
      return true;
    }
    step_ = maximum(step_, rounds);
    const u32 unit = start.unit + step_++ - rounds;
    if (unit >= units() || unit > end.unit || (unit == end.unit && end.tile == 0)) return false;
    const bool is_first = unit == start.unit;
    task = tasks_[(is_first ? first_split : 0) * units() + unit].over(
        is_first ? start.tile : 0, unit == end.unit ? end.tile : tasks_.keys);
    return true;
  }

 private:
  /// Starting and finishing a unit takes as long as so many tiles.
  static constexpr u32 extra_tiles = 2;
  static constexpr u32 rounds = 32;

  /// Over the units up to one.
  struct alignas(8) Sums {
    u32 tiles, longest;
  };

  FW_DEVICE u32 units() const { return tasks_.batches * tasks_.rowBlocks(); }

  template <class Test>
  FW_DEVICE const Sums* sumsOver(const Test& hides_all, Sums* scratch) const {
    Sums* from = scratch;
    for (u32 unit = threadNumber(); unit < units(); unit += Shape::threads) {
      const u32 tiles = tilesToExpect(tasks_[unit], hides_all) + extra_tiles;
      from[unit] = {tiles, tiles};
    }
    for (u32 step = 1; barrier(), step < units(); step *= 2) {
      Sums* to = from == scratch ? scratch + units() : scratch;
      for (u32 unit = threadNumber(); unit < units(); unit += Shape::threads) {
        const Sums earlier = unit >= step ? from[unit - step] : Sums{};
        to[unit] = {from[unit].tiles + earlier.tiles, maximum(from[unit].longest, earlier.longest)};
      }
      from = to;
    }
    return from;
  }

  FW_DEVICE static u32 startOf(u32 unit, const Sums* sums) {
    return unit > 0 ? sums[unit - 1].tiles : 0;
  }

  FW_DEVICE Stretch::Place placeOf(u32 tile, const Sums* sums) const {
    u32 unit = 0;
    for (u32 high = units(); unit < high;) {
      const u32 middle = (unit + high) / 2;
      if (sums[middle].tiles > tile)
        high = middle;
      else
        unit = middle + 1;
    }
    return {unit, tile - startOf(unit, sums)};
  }

  FW_DEVICE Stretch stretchOf(u32 block, const Sums* sums) const {
    const Sums all = sums[units() - 1];
    // No unit may have more pieces than it has splits.
    const u32 share =
        maximum<u32>((all.tiles - 1) / blockCount(), (all.longest - 1) / u32(tasks_.splits - 1)) +
        1;
    Stretch stretch{placeOf(block * share, sums), placeOf((block + 1) * share, sums)};
    stretch.first_split = block - startOf(stretch.start.unit, sums) / share;
    for (u32 round = 0, number = block; number < tasks_.count(); ++round, number += blockCount()) {
      const u32 unit = number % units();
      const u32 last_split = (sums[unit].tiles - 1) / share - startOf(unit, sums) / share;
      stretch.idle_rounds |= u32(number / units() > last_split) << round;
    }
    return stretch;
  }

  Tasks<Index, Shape> tasks_;
  const Stretch& stretch_;
  /// Through the rounds, and then through the units.
  u32 step_ = 0;
};

}  // namespace fw
