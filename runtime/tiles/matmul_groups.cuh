// The tasks of grouped matmuls, as matmul_tasks.cuh defines tasks.
//
// Group g runs from ends[g - 1] up to ends[g], along either the rows or K. An earlier kernel has
// made sure that the ends never fall, and that they stay inside that axis. The host never reads
// them, so a recorded launch serves any groups.
namespace fw {

/// Each group of rows has its own right operand, and its own tiles, which start at its first row.
/// The rows after the last end are one more group, whose sums take no steps and so are zero.
template <class Shape>
struct RowGroupTasks {
  static constexpr bool is_ragged = true;
  const i32* ends;
  i32 groups, rows, column_tiles, steps;

  FW_DEVICE u32 count() const { return find(~0u).first_task; }

  FW_DEVICE MatmulTask at(u32 number, u32 rank) const {
    const Found found = find(number);
    const i32 start = endOf(found.group - 1);
    const i32 size = endOf(found.group) - start;
    const TaskPlace place =
        placeInBands<Shape::band>(number - found.first_task, clusterRowsOf(size), column_tiles);
    const i32 skipped = place.row * rows_of_cluster;
    // A warpgroup without rows skips its products. So the two blocks of a short task take a
    // warpgroup's rows each, and both finish early.
    const bool is_short = Shape::multicast > 1 && size - skipped <= 2 * Chunk::lines;
    const i32 share = is_short ? Chunk::lines : Shape::rows;
    const i32 first = skipped + rank * share;
    MatmulTask task{};
    task.block = task.column_tile = place.column;
    task.batch = found.group;
    task.first_row = start + first;
    task.rows = maximum(minimum(size - first, share), 0);
    task.steps = found.group < groups ? steps : 0;
    return task;
  }

  static constexpr int rows_of_cluster = Shape::rows * Shape::multicast;

  struct Found {
    i32 group;
    u32 first_task;
  };

  FW_DEVICE i32 endOf(i32 group) const {
    return group < 0 ? 0 : group < groups ? ends[group] : rows;
  }
  FW_DEVICE static u32 clusterRowsOf(u32 size) {
    return (size + rows_of_cluster - 1) / rows_of_cluster;
  }

  /// The group that has the task `number`. If none has, `first_task` is the number of all tasks.
  /// Each lane counts the tasks of one group, and the warp adds them up.
  FW_DEVICE Found find(u32 number) const {
    const int lane = threadNumber() % 32;
    u32 before = 0;
    NO_UNROLL for (i32 first = 0; first <= groups; first += 32) {
      const u32 own = clusterRowsOf(endOf(first + lane) - endOf(first + lane - 1)) * column_tiles;
      u32 through = own;
      UNROLL for (int distance = 1; distance < 32; distance *= 2) {
        const u32 earlier = wordFromLane(through, (lane + 32 - distance) % 32);
        if (lane >= distance) through += earlier;
      }
      through += before;
      const int passed = countInWarp(through <= number);
      if (passed < 32) return {first + passed, wordFromLane(through - own, passed)};
      before = wordFromLane(through, 31);
    }
    return {groups, before};
  }
};

/// Each group along K has its own product. Its operands count as a batch of matrices, of which
/// matrix i starts at place i along K. The steps end where the group does, so the first may start
/// at a negative place. That reads zeros, where a last step would read the numbers of the next
/// group.
template <class Shape>
struct DepthGroupTasks {
  static constexpr bool is_ragged = true;
  const i32* ends;
  /// The groups from the longest to the shortest, which gives all blocks about the same work.
  const i32* order;
  /// With a batch for each group.
  MatmulTasks<Shape> products;

  FW_DEVICE u32 count() const { return products.count(); }

  FW_DEVICE MatmulTask at(u32 number, u32 rank) const {
    const i32 group = order[number / products.perBatch()];
    const i32 start = group > 0 ? ends[group - 1] : 0;
    const u32 size = ends[group] - start;
    MatmulTask task = products.inBatch(group, number % products.perBatch(), rank);
    task.batch = start;
    task.steps = (size + Chunk::lines - 1) / Chunk::lines;
    task.first_depth = size - task.steps * Chunk::lines;
    return task;
  }
};

/// A depth-major left operand whose rows are picked from a matrix: row m is its row `picked[m]`.
/// TMA cannot gather, so Threads threads copy it with cp.async.
template <class Shape, int Threads>
struct GatheredMatrix {
  static constexpr int rows_at_once = Threads / 8;
  static constexpr int passes = Shape::rows / rows_at_once;

  const typename Shape::Left* start;
  const i32* picked;
  /// K in units of 16 bits, which is a multiple of 8.
  i32 depth;
  i64 stride;

  /// The rows of the matrix that one thread copies from, or -1 for none.
  struct Rows {
    i32 at[passes];
  };

  FW_DEVICE Rows rowsOf(MatmulTask task) const {
    Rows rows;
    UNROLL for (int pass = 0; pass < passes; ++pass) rows.at[pass] =
        lineOf(pass) < task.rows ? picked[task.first_row + lineOf(pass)] : -1;
    return rows;
  }

  /// Starts to load the chunks of one step, with zeros for what lies outside.
  FW_DEVICE void load(Chunk* chunks, const Rows& rows, i32 step) const {
    const u32 vector = u32(threadNumber()) % 8;
    const i32 in_row = step * Chunk::lines + vector * 8;
    UNROLL for (int pass = 0; pass < passes; ++pass) {
      const u32 line = lineOf(pass);
      const bool exists = rows.at[pass] >= 0 && in_row < depth;
      const u16* from = reinterpret_cast<const u16*>(start + maximum(rows.at[pass], 0) * stride);
      Packet<16>* to = chunks[pass * rows_at_once / Chunk::lines].at(line % Chunk::lines, vector);
      cpAsync(reinterpret_cast<u16*>(to), from, in_row < depth ? in_row : 0, exists);
    }
  }

  FW_DEVICE static i32 lineOf(int pass) {
    return pass * rows_at_once + u32(threadNumber()) % Threads / 8;
  }
};

}  // namespace fw
