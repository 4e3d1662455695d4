// The scales of a block-scaled matmul. One step along K has 128 of its 8-bit terms, so both main
// loops multiply each step apart from the others, and then add it to the sums:
//
//     sums[row][column] += step_sums[row][column] * (left[row][step] * right[step][column / 128])
namespace fw {

/// A *line* is a row of the left operand, or a block of columns of the right one.
struct ScaleMatrix {
  const f32* start;
  i32 lines;
  i64 line_stride, step_stride;

  /// A line past the end repeats the last one, and its sums are not used.
  FW_DEVICE f32 at(i32 line, i32 step) const {
    return start[minimum(line, lines - 1) * line_stride + step * step_stride];
  }
};

/// The products of a thread's scales in one step, for Bands fragments of 16 rows.
template <int Bands>
struct StepFactors {
  /// For the thread's two rows in the tile's first 64 columns, and then in any others.
  f32 at[Bands][4];

  /// The fragment's columns start at the tile's column `first_column`.
  template <int Steps>
  FW_DEVICE void addScaled(f32 (&sums)[Steps][4], const f32 (&step_sums)[Steps][4], int band,
                           int first_column) const {
    UNROLL for (int step = 0; step < Steps; ++step) {
      const bool is_first_chunk = first_column + step * 8 < Chunk::lines;
      UNROLL for (int i = 0; i < 4; ++i) {
        const f32 factor = is_first_chunk ? at[band][i / 2] : at[band][2 + i / 2];
        sums[step][i] = fmaf(step_sums[step][i], factor, sums[step][i]);
      }
    }
  }
};

/// The scales themselves, as a thread has loaded them.
template <int Bands>
struct StepScales {
  f32 rows[Bands][2];
  f32 chunks[2];

  FW_DEVICE StepFactors<Bands> factors() const {
    StepFactors<Bands> products;
    UNROLL for (int i = 0; i < 4 * Bands; ++i) products.at[i / 4][i % 4] =
        rows[i / 4][i % 2] * chunks[i / 2 % 2];
    return products;
  }
};

template <class Shape>
struct BlockScales {
  static_assert(Shape::columns <= 2 * Chunk::lines);
  static constexpr u32 block_columns = 128;
  ScaleMatrix left;
  ScaleMatrix right[Shape::panels];

  /// The warp's fragments start at the tile's row `first_row`.
  template <int Bands, class Panels>
  FW_DEVICE StepScales<Bands> load(const Panels& panels, MatmulTask task, int first_row,
                                   i32 step) const {
    StepScales<Bands> scales{};
    const i32 own_row = task.first_row + first_row + threadNumber() % 32 / 4;
    UNROLL for (int eight = 0; eight < 2 * Bands; ++eight) scales.rows[eight / 2][eight % 2] =
        left.at(own_row + eight * 8, step);
    UNROLL for (int first = 0; first < Shape::columns; first += Chunk::lines) {
      const u32 block = productColumnOf<Shape>(panels, task, first) / block_columns;
      scales.chunks[first / Chunk::lines] = right[panelOf<Shape>(first)].at(block, step);
    }
    return scales;
  }
};

}  // namespace fw
