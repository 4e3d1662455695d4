// The main loop for matmuls with mma.sync and cp.async, for every GPU without wgmma.
//
// Grid: each block has one task of matmul_tasks.cuh. Its eight warps divide the tile among them, in
// two rows of four.
//
// Algebra:
//
//     sums = sum over the steps k of left(k) right(k);   tile = round(sums + bias); epilogue(tile)
//
// Timeline. All threads do the same. Each step's copies are one cp.async group, even if it is
// empty.
//
//     1  start the copies of the first `stages` - 1 steps, and load the biases
//     2  for each step k: wait for its copies; barrier; start those of k + stages - 1; multiply
//     3  barrier; store the sums, in the memory of the stages; barrier; run the epilogue
//
// The barrier in 2 shows each thread the copies of the others. It also ends step k - 1, whose stage
// the new copies overwrite.
namespace fw {

constexpr int mma_matmul_threads = 256;

/// Its start and its strides are multiples of 16 bytes.
template <class T>
struct StridedMatrix {
  const T* start;
  /// M or N, and K in units of 16 bits.
  i32 width, depth;
  i64 stride, batch_stride;

  /// Starts to load the chunk that starts at this row or column, with zeros for what lies outside.
  template <bool IsDepthMajor>
  FW_DEVICE void load(Chunk& to, MatmulTask task, i32 first, i32 step) const {
    const i32 first_depth = task.first_depth + step * Chunk::lines;
    const i32 first_line = IsDepthMajor ? first : first_depth;
    const i32 lines_left = (IsDepthMajor ? width : depth) - first_line;
    const u32 vector = threadNumber() % 8;
    const i32 in_line = (IsDepthMajor ? first_depth : first) + vector * 8;
    const i32 elements = minimum((IsDepthMajor ? depth : width) - in_line, 8);
    UNROLL for (int pass = 0; pass < Chunk::lines * 8 / mma_matmul_threads; ++pass) {
      const int line = (pass * mma_matmul_threads + threadNumber()) / 8;
      const bool exists = first_line + line >= 0 && line < lines_left && elements > 0;
      const T* line_start = start + task.batch * batch_stride + (first_line + line) * stride;
      const u16* from = reinterpret_cast<const u16*>(line_start) + in_line;
      u16* place = reinterpret_cast<u16*>(to.at(line, vector));
      if (exists && elements < 8)
        loadLineEnd(place, from, elements);
      else
        cpAsync(place, exists ? from : reinterpret_cast<const u16*>(start), 0, exists);
    }
  }

  /// cp.async can read part of a vector too, but compute-sanitizer counts that as reading it all.
  FW_DEVICE static void loadLineEnd(u16* to, const u16* from, int elements) {
    NO_UNROLL for (int i = 0; i < 8; ++i) to[i] = i < elements ? from[i] : u16(0);
  }
};

/// The epilogue calls this before it reads the tile.
struct AwaitBlock {
  FW_DEVICE void operator()() const { barrier(); }
};

template <class Shape>
class MmaMatmul {
 public:
  using Tasks = typename Shape::Tasks;

  /// `scales` is the BlockScales of matmul_scales.cuh, or nullptr.
  template <class Left, class Panels, class Scales, class Epilogue>
  FW_DEVICE static void run(const Tasks& tasks, const Left& left, const Panels& panels,
                            const Scales& scales, const Epilogue& epilogue) {
    static_assert(sizeof(Shared) <= Shape::shared_bytes);
    Shared& shared = *reinterpret_cast<Shared*>(dynamicShared());
    // The grid is for the groups that would take the most tasks.
    if (Tasks::is_ragged && blockNumber() >= tasks.count()) return;
    const MatmulTask task = tasks.at(blockNumber(), 0);
    const auto startCopies = [&](u32 step) {
      if (step < task.steps)
        loadStage(shared.stages[step % Shape::stages], left, panels, task, step);
      cpAsyncCommit();
    };
    const int warp = threadNumber() / 32;
    const int first_row = warp / 4 * warp_rows;
    const int first_column = warp % 4 * warp_columns;

    NO_UNROLL for (u32 step = 0; step < Shape::stages - 1; ++step) startCopies(step);
    if (Shape::has_bias && warp == 0) loadBiases<Shape>(shared.biases, panels, task);
    Sums sums = {};
    NO_UNROLL for (u32 step = 0; step < task.steps; ++step) {
      cpAsyncWait<Shape::stages - 2>();
      barrier();
      startCopies(step + Shape::stages - 1);
      Stage& stage = shared.stages[step % Shape::stages];
      if constexpr (Shape::has_scales) {
        const auto factors =
            scales.template load<warp_rows / 16>(panels, task, first_row, step).factors();
        Sums step_sums = {};
        multiply(step_sums, stage, first_row, first_column);
        UNROLL for (int band = 0; band < warp_rows / 16; ++band)
            factors.addScaled(sums[band], step_sums[band], band, first_column);
      } else {
        multiply(sums, stage, first_row, first_column);
      }
    }

    barrier();
    UNROLL for (int band = 0; band < warp_rows / 16; ++band)
        shared.tile.store(sums[band], shared.biases, first_row + band * 16, first_column);
    epilogue(task, shared.tile.elements[0], AwaitBlock());
  }

 private:
  using Stage = MatmulStage<Shape>;
  static constexpr int warp_rows = Shape::rows / 2;
  static constexpr int warp_columns = Shape::columns / 4;
  using Sum = typename Shape::Sum;
  using Sums = Sum[warp_rows / 16][warp_columns / 8][4];

  /// src/schedule/matmul_loops.cpp counts its bytes.
  struct Shared {
    union {
      Stage stages[Shape::stages];
      ProductTile<Shape> tile;
    };
    f32 biases[Shape::columns];
  };

  template <class Left, class Panels>
  FW_DEVICE static void loadStage(Stage& stage, const Left& left, const Panels& panels,
                                  MatmulTask task, i32 step) {
    if constexpr (Shape::gathers_rows) {
      left.load(stage.left, left.rowsOf(task), step);
    } else {
      UNROLL for (int chunk = 0; chunk < Stage::left_chunks; ++chunk) {
        const i32 row = task.first_row + chunk * Chunk::lines;
        left.template load<Shape::left_is_depth_major>(stage.left[chunk], task, row, step);
      }
    }
    UNROLL for (int chunk = 0; chunk < Stage::right_chunks; ++chunk) {
      const auto& right = panels[panelOf<Shape>(chunk * Chunk::lines)].right;
      const i32 column = productColumnOf<Shape>(panels, task, chunk * Chunk::lines);
      right.template load<Shape::right_is_depth_major>(stage.right[chunk], task, column, step);
    }
  }

  /// Loads 16 rows or columns from `first` on, for one quarter of a stage's depth. They come as
  /// four 8 x 8 matrices: the two for the first half of that depth, and then those for the second.
  template <bool IsDepthMajor>
  FW_DEVICE static void loadFragment(u32 (&pairs)[4], Chunk* chunks, u32 first, u32 quarter) {
    const u32 lane = threadNumber() % 32;
    Chunk& chunk = chunks[first / Chunk::lines];
    const u32 across = first % Chunk::lines + lane / 8 % 2 * 8;
    const u32 depth = quarter * 16 + lane / 16 * 8;
    if constexpr (IsDepthMajor)
      ldmatrix(pairs, chunk.at(across + lane % 8, depth / 8));
    else
      ldmatrixTransposed(pairs, chunk.at(depth + lane % 8, across / 8));
  }

  /// Two of the four 8-bit floats in a word, as a pair of f16, which holds them exactly.
  template <class T>
  FW_DEVICE static u32 widenHalf(u32 word, int half) {
    const auto element = [&](int place) { return f32(bitCast<T>(u8(word >> place * 8))); };
    return f16::pair(element(2 * half), element(2 * half + 1));
  }

  FW_DEVICE static void addProduct(Sum (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    using A = typename Shape::Left;
    using B = typename Shape::Right;
    if constexpr (sizeof(A) == 2 || Shape::multiplies_integers) {
      mmaSync(sums, a, b0, b1, A());
    } else {
      // Few chips multiply 8-bit floats. Taking the words' halves in turn permutes K in the same
      // way for both operands.
      UNROLL for (int half = 0; half < 2; ++half) {
        u32 wide[4];
        UNROLL for (int i = 0; i < 4; ++i) wide[i] = widenHalf<A>(a[i], half);
        mmaSync(sums, wide, widenHalf<B>(b0, half), widenHalf<B>(b1, half), f16());
      }
    }
  }

  FW_DEVICE static void multiply(Sums& sums, Stage& stage, int first_row, int first_column) {
    UNROLL for (int quarter = 0; quarter < 4; ++quarter) {
      u32 a[warp_rows / 16][4];
      UNROLL for (int band = 0; band < warp_rows / 16; ++band)
          loadFragment<Shape::left_is_depth_major>(a[band], stage.left, first_row + band * 16,
                                                   quarter);
      UNROLL for (int pair = 0; pair < warp_columns / 16; ++pair) {
        u32 b[4];
        loadFragment<Shape::right_is_depth_major>(b, stage.right, first_column + pair * 16,
                                                  quarter);
        UNROLL for (int band = 0; band < warp_rows / 16; ++band) {
          addProduct(sums[band][2 * pair], a[band], b[0], b[2]);
          addProduct(sums[band][2 * pair + 1], a[band], b[1], b[3]);
        }
      }
    }
  }
};

}  // namespace fw
