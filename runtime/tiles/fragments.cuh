// The accumulator fragments of mma.sync and wgmma.
//
// In a fragment, a warp has 16 rows. A thread has two rows that are 8 apart, and two neighbouring
// columns in each *step* of 8 columns. Element e of a step is in the thread's row e / 2. The four
// threads that share a row are a *quad*.
namespace fw {

FW_DEVICE f32 floatFromPartner(f32 x, int distance) {
  return bitCast<f32>(wordFromPartner(bitCast<u32>(x), distance));
}

/// Rounds one step of an accumulator to T, as a part of the left operand of the next product. No
/// shuffle is needed, since two steps of an accumulator have the layout of that operand.
template <class T>
FW_DEVICE void packStep(u32 (*packed)[4], int step, const f32 (&elements)[4]) {
  UNROLL for (int row = 0; row < 2; ++row) {
    packed[step / 2][step % 2 * 2 + row] = T::pair(elements[2 * row], elements[2 * row + 1]);
  }
}

template <class T, int Steps>
FW_DEVICE void packWeights(u32 (&packed)[Steps / 2][4], const f32 (&weights)[Steps][4]) {
  UNROLL for (int step = 0; step < Steps; ++step) packStep<T>(packed, step, weights[step]);
}

/// Where a thread's elements lie in its task's block of rows.
template <class Index, class Shape>
struct FragmentPlace {
  FW_DEVICE FragmentPlace(const Task<Index, Shape>& task, int warp_row, int lane)
      : task(task), first_row(warp_row + lane / 4), in_quad(lane % 4) {}

  /// Whether the first or the second of the thread's rows exists.
  FW_DEVICE bool hasRow(int row) const { return first_row + row * 8 < task.rows - task.first_row; }
  /// For a row past the end, this is the last row that exists.
  FW_DEVICE Index rowOf(int element) const { return task.rowAt(first_row + element / 2 * 8); }
  FW_DEVICE int columnOf(int step, int element) const {
    return step * 8 + in_quad * 2 + element % 2;
  }

  /// Stores the Steps steps of `sums`, which start at step `first_step` of rows of Width columns.
  /// `beginRow(own_row, row)` takes a row's number in the thread and in the batch. It returns a
  /// function `(vector, totals)`, which stores the row's vector number `vector`.
  template <int Steps, int Width, class BeginRow>
  FW_DEVICE void store(const f32 (*sums)[4], int first_step, const BeginRow& beginRow) const {
    UNROLL for (int row = 0; row < 2; ++row) {
      const bool exists = hasRow(row);
      if (!anyInWarp(exists)) return;
      f32 vectors[(Steps + 3) / 4][8];
      UNROLL for (int step = 0; step < Steps; step += 4) {
        transposeInQuad<Steps>(vectors[step / 4], sums, row, step);
      }
      if (!exists) continue;
      const auto storeVector = beginRow(row, task.first_row + first_row + row * 8);
      UNROLL for (int start = 0; start < Steps; start += 4) {
        const int step = start + in_quad;
        if (step < Steps && (first_step + step) * 8 < Width)
          storeVector(first_step + step, vectors[start / 4]);
      }
    }
  }

  /// This is a copy, since a reference into the enclosing object would force both into local
  /// memory.
  Task<Index, Shape> task;
  /// The first of the thread's two rows, counted within the block.
  int first_row;
  int in_quad;

 private:
  /// Each thread of a quad has two columns of the four steps from `first_step` on. Afterwards
  /// thread i has all 8 columns of step `first_step` + i, which it can store at once.
  template <int Steps>
  FW_DEVICE void transposeInQuad(f32 (&vector)[8], const f32 (*sums)[4], int row,
                                 int first_step) const {
    UNROLL for (int i = 0; i < 8; ++i) {
      vector[i] = sums[minimum(first_step + i / 2, Steps - 1)][2 * row + i % 2];
    }
    UNROLL for (int distance = 1; distance <= 2; ++distance) {
      const bool is_upper = (in_quad & distance) != 0;
      UNROLL for (int low = 0; low < 8; ++low) {
        if ((low / 2 & distance) != 0) continue;
        const int high = low + 2 * distance;
        const f32 theirs = floatFromPartner(is_upper ? vector[low] : vector[high], distance);
        vector[low] = is_upper ? theirs : vector[low];
        vector[high] = is_upper ? vector[high] : theirs;
      }
    }
  }
};

}  // namespace fw
