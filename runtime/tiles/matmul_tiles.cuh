// What both main loops for matmuls share: the layout of the operands in shared memory, and
// the way from the accumulators to the epilogue.
//
// `Shape` is generated. It has the types, and the constants of the kernel's TileSchedule.
// src/indexing/fused_matmul.h defines tiles, panels and the epilogue.
namespace fw {

/// 64 lines of 128 bytes of an operand, with the 128-byte swizzle. In an operand that is
/// *depth-major*, a line runs along K, and the lines are 64 of its rows or columns. In any other it
/// is the reverse.
struct Chunk {
  static constexpr int lines = 64;
  Packet<16> vectors[lines][8];

  FW_DEVICE Packet<16>* at(u32 line, u32 vector) { return &vectors[line][vector ^ line % 8]; }
};

/// Both operands of a tile, for one step along K.
template <class Shape>
struct MatmulStage {
  static constexpr int left_chunks = Shape::rows / Chunk::lines;
  static constexpr int right_chunks = Shape::columns / Chunk::lines;
  Chunk left[left_chunks];
  Chunk right[right_chunks];
};

template <class Matrix, class T>
struct Panel {
  Matrix right;
  i32 first_column;
  /// Null, with no columns, if the product has no bias.
  const T* bias;
  i32 bias_columns;
};

/// Where the tile's column `column` comes from: its panel, and its column of that panel's product.
template <class Shape>
FW_DEVICE constexpr int panelOf(int column) {
  return column / (Shape::columns / Shape::panels);
}
template <class Shape, class Panels>
FW_DEVICE i32 productColumnOf(const Panels& panels, MatmulTask task, int column) {
  constexpr int width = Shape::columns / Shape::panels;
  return panels[panelOf<Shape>(column)].first_column + task.column_tile * width + column % width;
}

/// One warp loads the tile's biases. Where there is none it writes -0, which changes no sum.
template <class Shape, class Panels>
FW_DEVICE void loadBiases(f32 (&to)[Shape::columns], const Panels& panels, MatmulTask task) {
  const int lane = threadNumber() % 32;
  UNROLL for (int first = 0; first < Shape::columns; first += 32) {
    const auto& panel = panels[panelOf<Shape>(first)];
    const i32 column = productColumnOf<Shape>(panels, task, first) + lane;
    to[first + lane] = column < panel.bias_columns ? f32(panel.bias[column]) : -0.0f;
  }
}

/// The product, as the epilogue reads it. Shape::Sum is f32, or i32 for a product of bytes.
template <class Shape>
struct ProductTile {
  using T = typename Shape::Result;
  using Sum = typename Shape::Sum;
  /// The padding puts the rows that a warp writes at once into different banks.
  alignas(16) T elements[Shape::rows][Shape::columns + 8];

  /// A warp adds the biases to its accumulators, rounds them and stores them. They cover 16 rows,
  /// and 8 columns in each step. A thread has two neighbours in each of two rows that are 8 apart.
  template <int Steps>
  FW_DEVICE void store(Sum (&sums)[Steps][4], const f32* biases, int first_row, int first_column) {
    const int row = first_row + threadNumber() % 32 / 4;
    const int column = first_column + threadNumber() % 4 * 2;
    // All loads come first, since the compiler moves none ahead of a store.
    UNROLL for (int step = 0; step < Steps * Shape::has_bias; ++step) {
      f32 bias[2];
      load<2>(bias, biases, column + step * 8);
      UNROLL for (int i = 0; i < 4; ++i) sums[step][i] += bias[i % 2];
    }
    UNROLL for (int step = 0; step < Steps; ++step) {
      storePair(elements[row], column + step * 8, {sums[step][0], sums[step][1]});
      storePair(elements[row + 8], column + step * 8, {sums[step][2], sums[step][3]});
    }
  }

 private:
  FW_DEVICE static void storePair(T* row, int column, const Sum (&pair)[2]) {
    if constexpr (sizeof(T) == sizeof(Sum)) {
      fw::store<2>(row, column, pair);
    } else {
      T rounded[2];
      narrow(rounded, pair);
      fw::store<2>(row, column, rounded);
    }
  }
};

}  // namespace fw
