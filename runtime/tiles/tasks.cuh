// How the work of a tile kernel is cut into tasks.
//
// A task is Shape::rows rows of one batch, and the tiles of the stream axis that they loop over.
// With split-K, several tasks share the tiles of the same rows. They take runs of
// Shape::tiles_per_run tiles in turns, so that a short sequence occupies only the first few.
// `Shape` is generated, and has the constants of the kernel's TileSchedule.
namespace fw {

template <class Index, class Shape>
struct Task {
  /// The sizes of the whole batch.
  Index rows, stream_length;
  Index batch, split, first_row;
  /// `turns` tasks share the tiles, and this one is number `turn` among them.
  Index turns, turn;
  /// The range of its tiles, numbered among those that fall to it. The end may be too large.
  Index first_tile, max_end_tile;

  /// The same rows, over the consecutive tiles from `first` up to `end` instead of taking turns.
  FW_DEVICE Task over(Index first, Index end) const {
    return {rows, stream_length, batch, split, first_row, 1, 0, first, end};
  }
  /// An idle task has no tiles. It only stores an empty partial result.
  FW_DEVICE bool isIdle() const { return max_end_tile == 0; }
  FW_DEVICE Index endTile() const {
    const Index all = (stream_length - 1) / Shape::stream_tile + 1;
    const Index round = turns * Shape::tiles_per_run;
    const Index left_over = maximum<Index>(all % round - turn * Shape::tiles_per_run, 0);
    const Index in_last_round = minimum<Index>(left_over, Shape::tiles_per_run);
    return minimum<Index>(all / round * Shape::tiles_per_run + in_last_round, max_end_tile);
  }
  /// The stream position at which the task's tile number `tile` starts.
  FW_DEVICE Index startOf(Index tile) const {
    const Index run = tile / Shape::tiles_per_run * turns + turn;
    return (run * Shape::tiles_per_run + tile % Shape::tiles_per_run) * Shape::stream_tile;
  }
  // These two clamp to the last row or position that exists, so that a piece can be called for it.
  FW_DEVICE Index rowAt(int offset) const {
    return first_row + minimum<Index>(offset, rows - 1 - first_row);
  }
  FW_DEVICE Index positionAt(Index tile_start, int offset) const {
    // A tile is a power of two long, so this is a sum. But it shows the compiler that the positions
    // of a tile differ only in their last bits, so it loads an entry of a table of blocks once.
    static_assert((Shape::stream_tile & (Shape::stream_tile - 1)) == 0);
    const Index in_tile = minimum<Index>(offset, stream_length - 1 - tile_start);
    return (tile_start & -Index(Shape::stream_tile)) | (in_tile & (Shape::stream_tile - 1));
  }
};

/// All the tasks of a launch.
template <class Index, class Shape>
struct Tasks {
  Index batches, rows, stream_length, splits;

  FW_DEVICE Index rowBlocks() const { return (rows - 1) / Shape::rows + 1; }
  FW_DEVICE Index count() const { return splits * batches * rowBlocks(); }
  /// Tasks that tend to be long have low numbers, and so start first. Under a causal mask those are
  /// the last rows, and among sequences of unequal lengths they are the first split.
  FW_DEVICE Task<Index, Shape> operator[](Index number) const {
    const Index outer = number / rowBlocks();
    const Index first_row = (rowBlocks() - 1 - number % rowBlocks()) * Shape::rows;
    const Index split = outer / batches;
    return {rows, stream_length, outer % batches, split, first_row, splits, split,
            0,    stream_length};
  }
};

}  // namespace fw
