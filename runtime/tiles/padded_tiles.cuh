// The tiles that mma.sync reads through ldmatrix, and a warp's two kinds of product with them.
namespace fw {

/// Rows of 16-bit numbers in shared memory.
template <class T, int Rows, int Columns>
struct PaddedTile {
  static constexpr int rows = Rows, columns = Columns;
  static constexpr int threads_per_row = Columns > 48 ? 8 : 2;
  /// The padding puts the 8 rows of one ldmatrix into different banks.
  static constexpr int stride = (Columns + 15) / 16 * 16 + 8;
  alignas(16) T elements[Rows][stride];

  FW_DEVICE T* at(int row, int vector) { return &elements[row][vector * 8]; }
  FW_DEVICE static int distance(int rows, int vectors) { return rows * stride + vectors * 8; }

  /// Starts to load the operand's rows from `first` on. Those from `end` on become zeros.
  template <int Threads, class Index, class Operand>
  FW_DEVICE void fill(int thread, Index batch, Index first, Index end, const Operand& operand) {
    const TileRows<Threads, PaddedTile, Index> loaded{u32(thread), batch, first, end};
    loaded.load(*this, operand, loaded.locate(operand));
  }

  /// Adds to `scores` the product of its 16 rows from `first_row` on with the transposed rows of
  /// `right`, from `first_right` on.
  template <int Steps, class Right>
  FW_DEVICE void multiplyRows(f32 (&scores)[Steps][4], int first_row, Right& right, int first_right,
                              int lane) {
    const int right_row = first_right + lane / 16 * 8 + lane % 8;
    UNROLL for (int vector = 0; vector * 8 < Columns; vector += 2) {
      u32 a[4];
      ldmatrix(a, at(first_row + lane % 16, vector + lane / 16));
      UNROLL for (int step = 0; step < Steps; step += 2) {
        u32 b[4];
        ldmatrix(b, right.at(right_row + step * 8, vector + lane / 8 % 2));
        mmaSync(scores[step], a, b[0], b[1], T());
        mmaSync(scores[step + 1], a, b[2], b[3], T());
      }
    }
  }

  /// Adds to `sums` the product of `left` with Steps steps of this tile's columns, from
  /// `first_step` on. It leaves out the steps past the first Width columns.
  template <int Steps, int Width>
  FW_DEVICE void accumulate(f32 (*sums)[4], const u32 (&left)[Rows / 16][4], int first_step,
                            int lane) {
    UNROLL for (int row = 0; row < Rows; row += 16) {
      UNROLL for (int step = 0; step < Steps; step += 2) {
        const int vector = first_step + step;
        if (vector * 8 >= Width) continue;
        u32 b[4];
        ldmatrixTransposed(b, at(row + lane % 16, vector + lane / 16));
        mmaSync(sums[step], left[row / 16], b[0], b[1], T());
        mmaSync(sums[step + 1], left[row / 16], b[2], b[3], T());
      }
    }
  }
};

}  // namespace fw
