// The tiles of a matmul, and the order in which blocks take them.
//
// A cluster takes Shape::multicast tiles at once, one below the other. That is a *task*. A main
// loop gets its tasks from an object with these members, of which matmul_groups.cuh has two more:
//
//     count()           the number of tasks
//     at(number, rank)  the tile of the block `rank` in the cluster that has the task `number`
//     is_ragged         whether the tiles differ in their rows or their steps
//
// Whole warps call both functions.
namespace fw {

struct MatmulTask {
  /// The number by which the epilogue knows the tile.
  i32 block;
  /// Which matrix to read, of an operand that has several.
  i32 batch;
  /// The tile has so many rows of the product, from `first_row` on. It may have none.
  i32 first_row, rows;
  i32 column_tile;
  /// The loop along K takes so many steps from `first_depth` on. A negative place holds zeros.
  i32 first_depth, steps;
};

struct TaskPlace {
  u32 row, column;
};

/// The place of the task `number` in a grid of tasks. They go down the rows of a band, and then on
/// to the next column. Every other band goes from right to left, and so starts with operands that
/// L2 still has.
template <int Band>
FW_DEVICE TaskPlace placeInBands(u32 number, u32 rows, u32 columns) {
  const u32 per_band = minimum<u32>(Band, rows) * columns;
  const u32 band = number / per_band;
  const u32 in_band = number % per_band;
  const u32 height = minimum<u32>(Band, rows - band * Band);
  const u32 column = in_band / height;
  return {band * Band + in_band % height, band % 2 == 0 ? column : columns - 1 - column};
}

/// The tasks of a matmul without groups.
template <class Shape>
struct MatmulTasks {
  static constexpr bool is_ragged = false;
  i32 batches, row_tiles, column_tiles, steps;

  FW_DEVICE u32 count() const { return batches * perBatch(); }

  FW_DEVICE MatmulTask at(u32 number, u32 rank) const {
    return inBatch(number / perBatch(), number % perBatch(), rank);
  }

  FW_DEVICE MatmulTask inBatch(i32 batch, u32 number, u32 rank) const {
    const TaskPlace place = placeInBands<Shape::band>(number, clusterRows(), column_tiles);
    const i32 row_tile = place.row * Shape::multicast + rank;
    const bool exists = Shape::multicast == 1 || row_tile < row_tiles;
    MatmulTask task{};
    task.block = (batch * row_tiles + row_tile) * column_tiles + place.column;
    task.batch = batch;
    task.first_row = row_tile * Shape::rows;
    task.rows = exists ? Shape::rows : 0;
    task.column_tile = place.column;
    task.steps = steps;
    return task;
  }

  FW_DEVICE u32 clusterRows() const { return u32(row_tiles - 1) / Shape::multicast + 1; }
  FW_DEVICE u32 perBatch() const { return clusterRows() * column_tiles; }
};

}  // namespace fw
