// The main loop for a matmul of a few rows, whose weights are converted in registers.
// src/schedule/thin_info.h defines its terms.
//
// Grid: a block has Shape::rows rows of the weights W, and Shape::columns rows of the activations
// X. The rows are cut into Shape::row_parts *parts*. The warps of a part take the steps along K in
// turns.
//
// Algebra. It computes the transposed product, so that the weights are the wide operand of
// mma.sync. With two products, both have the same X:
//
//     sums[row][column] = sum over k of W[row][k] X[column][k]
//
// In each step, the four threads of a quad load neighbouring vectors of one row. A thread then has
// other places along K than mma.sync assigns to it. But it has the same places of both operands, so
// only the order of the sum changes.
//
// The weights never pass through shared memory. With several parts X does, so that a block loads it
// only once.
//
// Timeline. All threads do the same. A *round* has one step for each of the block's warps.
//
//     1  for each round:
//          with several parts: load X for one step; barrier; store it in shared memory; barrier
//          for each of the warp's steps: load and convert the weights; multiply
//     2  for each 8 columns: barrier; store the warp's sums; barrier; add those of each part's
//        warps in order, and run the epilogue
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
    if constexpr (Shape::row_parts == 1)
      addOwnSteps(weights, activations);
    else
      addSharedSteps(weights, activations);
    UNROLL for (int tile = 0; tile < column_tiles; ++tile) finish(tile, epilogue);
  }

 private:
  static constexpr int part_rows = Shape::rows / Shape::row_parts;
  static constexpr int part_warps = Shape::warps / Shape::row_parts;
  static constexpr int row_tiles = part_rows / 16;
  static constexpr int column_tiles = Shape::columns / 8;
  static constexpr int step_vectors = 4 * Shape::unroll;
  /// The elements that a thread has of one row in one step.
  static constexpr int elements = Shape::unroll * Shape::vector * Shape::fields;
  using Pairs = u32[elements / 2];
  /// The pairs of X that one instruction moves to or from shared memory.
  static constexpr int packet_pairs = elements % 8 == 0 ? 4 : 2;
  static constexpr int packets = elements / 2 / packet_pairs;
  struct alignas(4 * packet_pairs) Packet {
    u32 pairs[packet_pairs];
  };
  /// One step of X, as the lanes of a warp hold it.
  using SharedStep = Packet[column_tiles][packets][32];
  /// The padding puts the columns that a warp writes at once into different banks.
  using WarpSums = f32[Shape::products][8][part_rows + 4];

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
  template <bool IsWhole, class Activations>
  FW_DEVICE void loadActivations(Packet (&x)[column_tiles][packets], const Activations& activations,
                                 Index step) const {
    UNROLL for (int tile = 0; tile < column_tiles; ++tile) {
      const Index column = minimum<Index>(first_column_ + tile * 8 + lane_ / 4, columns_ - 1);
      Pairs pairs;
      loadRow<IsWhole>(pairs, activations, column, step * step_vectors);
      memcpy(x[tile], pairs, sizeof(pairs));
    }
  }

  /// Calls the function with a Number that says whether the step is whole, if the step exists.
  template <class Function>
  FW_DEVICE void ifStepExists(Index step, const Function& function) const {
    if ((step + 1) * step_vectors <= vectors_) return function(Number<true>());
    if constexpr (Shape::has_partial_step) {
      if (step * step_vectors < vectors_) function(Number<false>());
    }
  }

  /// Step 1 of the timeline, with one part.
  template <class Weights, class Activations>
  FW_DEVICE void addOwnSteps(const Weights& weights, const Activations& activations) {
    NO_UNROLL for (Index step = turn_; step * step_vectors < vectors_; step += part_warps) {
      ifStepExists(step, [&](auto is_whole) {
        constexpr bool whole = decltype(is_whole)::value;
        Packet x[column_tiles][packets];
        loadActivations<whole>(x, activations, step);
        addStep<whole>(weights, step, [&](int tile, int packet) { return x[tile][packet]; });
      });
    }
  }

  /// Step 1 of the timeline, with several parts.
  template <class Weights, class Activations>
  FW_DEVICE void addSharedSteps(const Weights& weights, const Activations& activations) {
    static_assert(sizeof(SharedStep) * Shape::warps <= Shape::shared_bytes);
    const SharedStep* shared = reinterpret_cast<const SharedStep*>(dynamicShared());
    NO_UNROLL for (Index first = 0; first * step_vectors < vectors_; first += Shape::warps) {
      shareActivations(activations, first + warp_);
      NO_UNROLL for (int place = turn_; place < Shape::warps; place += part_warps) {
        const Index step = first + place;
        const auto x = [&](int tile, int packet) { return shared[place][tile][packet][lane_]; };
        ifStepExists(step,
                     [&](auto is_whole) { addStep<decltype(is_whole)::value>(weights, step, x); });
      }
    }
  }

  template <class Activations>
  FW_DEVICE void shareActivations(const Activations& activations, Index step) const {
    Packet x[column_tiles][packets] = {};
    ifStepExists(step, [&](auto is_whole) {
      loadActivations<decltype(is_whole)::value>(x, activations, step);
    });
    barrier();
    SharedStep& own = reinterpret_cast<SharedStep*>(dynamicShared())[warp_];
    UNROLL for (int tile = 0; tile < column_tiles; ++tile) {
      UNROLL for (int packet = 0; packet < packets; ++packet) own[tile][packet][lane_] =
          x[tile][packet];
    }
    barrier();
  }

  /// `x(tile, packet)` gives the thread's activations.
  template <bool IsWhole, class Weights, class PacketOf>
  FW_DEVICE void addStep(const Weights& weights, Index step, const PacketOf& x) {
    const Index first_row = first_row_ + part_ * part_rows + lane_ / 4;
    Pairs w[Shape::products][row_tiles][2];
    forEachPlace<Shape::products>([&](auto place) {
      constexpr int product = decltype(place)::value;
      UNROLL for (int eight = 0; eight < 2 * row_tiles; ++eight) {
        const Index row = minimum<Index>(first_row + eight * 8, rows_ - 1);
        loadRow<IsWhole>(w[product][eight / 2][eight % 2], itemAt<product>(weights), row,
                         step * step_vectors);
      }
    });
    UNROLL for (int packet = 0; packet < packets; ++packet) {
      Packet b[column_tiles];
      UNROLL for (int tile = 0; tile < column_tiles; ++tile) b[tile] = x(tile, packet);
      UNROLL for (int pair = 0; pair < packet_pairs; pair += 2)
          multiply(w, packet * packet_pairs + pair, b, pair);
    }
  }

  /// Multiplies two pairs of each row by two pairs of each column, which start at the given places.
  FW_DEVICE void multiply(const Pairs (&w)[Shape::products][row_tiles][2], int w_at,
                          const Packet (&x)[column_tiles], int x_at) {
    UNROLL for (int product = 0; product < Shape::products; ++product) {
      UNROLL for (int row_tile = 0; row_tile < row_tiles; ++row_tile) {
        const Pairs(&a)[2] = w[product][row_tile];
        const u32 fragment[4] = {a[0][w_at], a[1][w_at], a[0][w_at + 1], a[1][w_at + 1]};
        UNROLL for (int tile = 0; tile < column_tiles; ++tile)
            mmaSync(sums_[product][row_tile][tile], fragment, x[tile].pairs[x_at],
                    x[tile].pairs[x_at + 1], T());
      }
    }
  }

  /// Step 2 of the timeline, for one tile of 8 columns.
  template <class Epilogue>
  FW_DEVICE void finish(int column_tile, const Epilogue& epilogue) const {
    WarpSums* of_warps = reinterpret_cast<WarpSums*>(dynamicShared());
    // Before the first tile, only X can have been in shared memory.
    if (column_tile > 0 || Shape::row_parts > 1) barrier();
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
      const WarpSums* of_part = of_warps + row / part_rows * part_warps;
      f32 totals[Shape::products];
      UNROLL for (int product = 0; product < Shape::products; ++product) {
        totals[product] = of_part[0][product][column][row % part_rows];
        UNROLL for (int warp = 1; warp < part_warps; ++warp) totals[product] +=
            of_part[warp][product][column][row % part_rows];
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
  int part_ = Shape::row_parts == 1 ? 0 : u32(warp_) / part_warps;
  /// The warp's place among those of its part.
  int turn_ = warp_ - part_ * part_warps;
  f32 sums_[Shape::products][row_tiles][column_tiles][4] = {};
};

}  // namespace fw
