// The main loop for a matmul of a few rows, whose weights are converted in registers.
// src/schedule/thin_info.h defines its terms.
//
// Grid: a block has Shape::rows rows of the weights W, and Shape::columns rows of the activations
// X. Its warps all have those same rows, and take the steps along K in turns.
//
// Algebra. It computes the transposed product, so that the weights are the wide operand of
// mma.sync. With two products, both have the same X:
//
//     sums[row][column] = sum over k of W[row][k] X[column][k]
//
// No operand passes through shared memory. In each step, the four threads of a quad load
// neighbouring vectors of one row. A thread then has other places along K than mma.sync assigns to
// it. But it has the same places of both operands, so only the order of the sum changes.
//
// Timeline. All threads do the same.
//
//     1  for each of the warp's steps: load and convert both operands; multiply
//     2  for each 8 columns: store the warp's sums; barrier; add those of all warps in order, and
//        run the epilogue; barrier
namespace fw {

/// What an operand's piece returns.
template <class Element, int Count>
struct PieceVector {
  Element at[Count];
};

template <class T, class Index, class Shape>
class ThinMatmul {
 public:
  /// `vectors` is the number of vectors along K.
  FW_DEVICE ThinMatmul(Index rows, Index columns, Index vectors)
      : rows_(rows), columns_(columns), vectors_(vectors) {
    const Index column_blocks = quotient(columns - 1, Shape::columns) + 1;
    const Index row_blocks = quotient(rows - 1, Shape::rows) + 1;
    const Index block = blockNumber();
    first_column_ = block % column_blocks * Shape::columns;
    first_row_ = block / column_blocks % row_blocks * Shape::rows;
    batch_ = block / column_blocks / row_blocks;
  }

  /// `weights` is a Tuple with a piece for each product. An operand's piece takes `(batch, row,
  /// vector, field)`. The epilogue takes `(batch, row, column, sums)`, with a sum for each product.
  template <class Weights, class Activations, class Epilogue>
  FW_DEVICE void run(const Weights& weights, const Activations& activations,
                     const Epilogue& epilogue) {
    static_assert(sizeof(WarpSums) * Shape::warps <= Shape::shared_bytes);
    Index first = warp_ * step_vectors;
    NO_UNROLL for (; first + step_vectors <= vectors_; first += Shape::warps * step_vectors)
        addStep<true>(weights, activations, first);
    if constexpr (Shape::has_partial_step) {
      if (first < vectors_) addStep<false>(weights, activations, first);
    }
    UNROLL for (int tile = 0; tile < column_tiles; ++tile) finish(tile, epilogue);
  }

 private:
  static constexpr int row_tiles = Shape::rows / 16;
  static constexpr int column_tiles = Shape::columns / 8;
  static constexpr int step_vectors = 4 * Shape::unroll;
  /// The elements that a thread has of one row in one step.
  static constexpr int elements = Shape::unroll * Shape::vector * Shape::fields;
  using Pairs = u32[elements / 2];
  /// The padding puts the columns that a warp writes at once into different banks.
  using WarpSums = f32[Shape::products][8][Shape::rows + 4];

  FW_DEVICE static u32 pairOf(f32 low, f32 high) { return T::pair(low, high); }
  FW_DEVICE static u32 pairOf(T low, T high) { return low.bits | u32(high.bits) << 16; }

  /// The thread's elements of one row, in the step that starts at the vector `first`.
  template <bool IsWhole, class Piece>
  FW_DEVICE void loadRow(Pairs& pairs, const Piece& piece, Index row, Index first) const {
    using Element = decltype(valueOf(piece(0, 0, 0, 0).at[0]));
    Element values[Shape::unroll][Shape::vector][Shape::fields];
    UNROLL for (int step = 0; step < Shape::unroll; ++step) {
      const Index vector = first + step * 4 + lane_ % 4;
      const bool exists = IsWhole || vector < vectors_;
      UNROLL for (int field = 0; field < Shape::fields; ++field) {
        const auto loaded = piece(batch_, row, exists ? vector : first, field);
        UNROLL for (int lane = 0; lane < Shape::vector; ++lane) values[step][lane][field] =
            exists ? loaded.at[lane] : Element();
      }
    }
    // Pairs that a piece has computed stay together. Otherwise neighbours along K make a pair.
    if constexpr (Shape::computes_in_pairs) {
      UNROLL for (int i = 0; i < elements / 2; ++i) {
        const auto& lanes = values[i / (Shape::vector / 2 * Shape::fields)];
        const int lane = firstLaneOf(i / Shape::fields % (Shape::vector / 2));
        pairs[i] = pairOf(lanes[lane][i % Shape::fields], lanes[lane + 2][i % Shape::fields]);
      }
    } else {
      Element flat[elements];
      memcpy(flat, values, sizeof(flat));
      UNROLL for (int i = 0; i < elements / 2; ++i) pairs[i] = pairOf(flat[2 * i], flat[2 * i + 1]);
    }
  }
  template <class Element>
  FW_DEVICE static Element valueOf(Element element) {
    return element;
  }

  /// A row or a column past the end repeats the last one, and its sums are not used.
  template <bool IsWhole, class Weights, class Activations>
  FW_DEVICE void addStep(const Weights& weights, const Activations& activations, Index first) {
    Pairs b[column_tiles];
    UNROLL for (int tile = 0; tile < column_tiles; ++tile) {
      const Index column = minimum<Index>(first_column_ + tile * 8 + lane_ / 4, columns_ - 1);
      loadRow<IsWhole>(b[tile], activations, column, first);
    }
    forEachPlace<Shape::products>([&](auto place) {
      constexpr int product = decltype(place)::value;
      UNROLL for (int tile = 0; tile < row_tiles; ++tile) {
        Pairs a[2];
        UNROLL for (int half = 0; half < 2; ++half) {
          const Index row = first_row_ + tile * 16 + half * 8 + lane_ / 4;
          loadRow<IsWhole>(a[half], itemAt<product>(weights), minimum<Index>(row, rows_ - 1),
                           first);
        }
        multiply(sums_[product][tile], a, b);
      }
    });
  }

  FW_DEVICE static void multiply(f32 (&sums)[column_tiles][4], const Pairs (&a)[2],
                                 const Pairs (&b)[column_tiles]) {
    UNROLL for (int i = 0; i < elements / 2; i += 2) {
      const u32 fragment[4] = {a[0][i], a[1][i], a[0][i + 1], a[1][i + 1]};
      UNROLL for (int tile = 0; tile < column_tiles; ++tile)
          mmaSync(sums[tile], fragment, b[tile][i], b[tile][i + 1], T());
    }
  }

  /// Step 2 of the timeline, for one tile of 8 columns.
  template <class Epilogue>
  FW_DEVICE void finish(int column_tile, const Epilogue& epilogue) const {
    WarpSums* of_warps = reinterpret_cast<WarpSums*>(dynamicShared());
    if (column_tile > 0) barrier();
    UNROLL for (int product = 0; product < Shape::products; ++product) {
      UNROLL for (int tile = 0; tile < row_tiles; ++tile) {
        UNROLL for (int i = 0; i < 4; ++i) {
          of_warps[warp_][product][lane_ % 4 * 2 + i % 2][tile * 16 + i / 2 * 8 + lane_ / 4] =
              sums_[product][tile][column_tile][i];
        }
      }
    }
    barrier();
    NO_UNROLL for (u32 place = threadNumber(); place < 8 * Shape::rows;
                   place += 32 * Shape::warps) {
      const u32 row = place % Shape::rows;
      const u32 column = place / Shape::rows;
      f32 totals[Shape::products];
      UNROLL for (int product = 0; product < Shape::products; ++product) {
        totals[product] = of_warps[0][product][column][row];
        UNROLL for (int warp = 1; warp < Shape::warps; ++warp) totals[product] +=
            of_warps[warp][product][column][row];
      }
      const Index own_row = first_row_ + row;
      const Index own_column = first_column_ + column_tile * 8 + column;
      if (own_row < rows_ && own_column < columns_) epilogue(batch_, own_row, own_column, totals);
    }
  }

  Index rows_, columns_, vectors_;
  Index batch_, first_row_, first_column_;
  int warp_ = u32(threadNumber()) / 32;
  int lane_ = u32(threadNumber()) % 32;
  f32 sums_[Shape::products][row_tiles][column_tiles][4] = {};
};

}  // namespace fw
