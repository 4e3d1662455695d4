// What both main loops of attention's backward pass keep in registers.
//
// Such a kernel has one or two *first* products, each of a resident operand A and a streamed one B.
// It has one or two *last* products, each of a computed operand and a streamed one C. For each tile
// of the stream axis that the mask does not hide:
//
//     S_i = A_i B_i^T;   X_j = left_j(S_0, S_1);   sums_j += X_j C_j
//
// A C is usually one of the Bs, and then takes no tile of its own. The backward pass is two such
// kernels, which compute P = exp(logits(S_0) - lse), and dS from P and S_1:
//
//   Rows     Stream   S_0     S_1      Sums
//   keys     queries  K Q^T   V dO^T   dV += P^T dO;  dK += dS^T Q
//   queries  keys     Q K^T   dO V^T   dQ += dS K
//
// Each sum belongs to one thread, so the results have the same bits at every call.
//
// Besides the constants of the schedule, `Shape` has these lists of Numbers:
//
//   Depths    the columns of each A, and so of its B
//   Streamed  the columns of each streamed operand. The Bs come first
//   Widths    the columns of each sum
//   Rights    for each sum, which streamed operand is its C
namespace fw {

/// The function that gives an element of an X, as `(batch, row, position, score, second_score)`.
template <class General, class Unmasked>
struct ComputedLeft {
  /// This one is right at any position.
  General general;
  /// This one is right only where the mask shows the position.
  Unmasked unmasked;
};
template <class... Pieces>
ComputedLeft(Pieces...) -> ComputedLeft<Pieces...>;

/// All that is made from the scores.
template <class Lefts, class PrepareStores>
struct ScorePieces {
  /// A Tuple with a ComputedLeft for each sum.
  Lefts lefts;
  /// It takes the same arguments as those, and computes what other kernels need, such as dS for the
  /// gradient of a bias. It returns a function that stores that.
  PrepareStores prepare_stores;
};
template <class... Pieces>
ScorePieces(Pieces...) -> ScorePieces<Pieces...>;

/// A thread's fragments of the sums. Each sum has a whole number of Unit columns.
template <class T, class Index, class Shape, int Unit>
class GradientSums {
  using Widths = typename Shape::Widths;

 public:
  static constexpr int firsts = Shape::Depths::count;
  static constexpr int lasts = Widths::count;
  static constexpr int tile_steps = Shape::stream_tile / 8;
  using Scores = f32[firsts][tile_steps][4];
  using Lefts = u32[lasts][tile_steps / 2][4];

  /// Where a sum starts in `steps`.
  FW_DEVICE static constexpr int firstStepOf(int last) {
    return Widths::unitsBefore(last, Unit) * Unit / 8;
  }
  FW_DEVICE static constexpr int stepsOf(int last) {
    return firstStepOf(last + 1) - firstStepOf(last);
  }

  f32 steps[Widths::unitsBefore(lasts, Unit) * Unit / 8][4] = {};

  FW_DEVICE GradientSums(const Task<Index, Shape>& task, int warp_row, int lane)
      : place_(task, warp_row, lane) {}

  /// `pieces` is a ScorePieces. `finishScores()` runs first, but in the same basic block as the
  /// pieces, so that ptxas can start their loads ahead of a wait in it.
  template <class Pieces, class FinishScores>
  FW_DEVICE void computeLefts(Lefts& lefts, const Scores& scores, StreamTile<Index> tile,
                              const Pieces& pieces, const FinishScores& finishScores) const {
    if (tile.is_unmasked) {
      finishScores();
      return computeEach<true>(lefts, scores, tile.start, pieces);
    }
    finishScores();
    computeEach<false>(lefts, scores, tile.start, pieces);
  }

  /// `epilogues` is a Tuple with a function `(batch, split, row)` for each sum. That returns a
  /// function `(vector, totals)`, which stores the row's vector number `vector`.
  template <class Epilogues>
  FW_DEVICE void finish(const Epilogues& epilogues) const {
    forEachPlace<lasts>([&](auto place) {
      constexpr int last = decltype(place)::value;
      constexpr int first_step = firstStepOf(last);
      place_.template store<stepsOf(last), Widths::at(last)>(
          steps + first_step, 0, [&](int, Index row) {
            return itemAt<last>(epilogues)(place_.task.batch, place_.task.split, row);
          });
    });
  }

 private:
  /// It goes step by step, so that the registers of the scores come free as those of the results
  /// are needed. The compiler computes only once what the pieces have in common.
  template <bool IsUnmasked, class Pieces>
  FW_DEVICE void computeEach(Lefts& lefts, const Scores& scores, Index start,
                             const Pieces& pieces) const {
    const Task<Index, Shape>& task = place_.task;
    UNROLL for (int step = 0; step < tile_steps; ++step) {
      const auto run = [&](const auto& piece, int element) {
        const int offset = place_.columnOf(step, element);
        const Index position = IsUnmasked ? start + offset : task.positionAt(start, offset);
        return piece(task.batch, place_.rowOf(element), position, scores[0][step][element],
                     scores[firsts - 1][step][element]);
      };
      const auto hasPosition = [&](int element) {
        return IsUnmasked || place_.columnOf(step, element) < task.stream_length - start;
      };
      forEachPlace<lasts>([&](auto place) {
        constexpr int last = decltype(place)::value;
        const auto& piece = itemAt<last>(pieces.lefts);
        f32 elements[4];
        UNROLL for (int element = 0; element < 4; ++element) {
          const f32 left = IsUnmasked ? run(piece.unmasked, element) : run(piece.general, element);
          elements[element] = hasPosition(element) ? left : 0.0f;
        }
        packStep<T>(lefts[last], step, elements);
      });
      if constexpr (is_given<decltype(pieces.prepare_stores)>) {
        // After a store, the compiler would repeat the loads that the pieces have in common.
        const auto prepare = [&](int element) { return run(pieces.prepare_stores, element); };
        const decltype(prepare(0)) stores[] = {prepare(0), prepare(1), prepare(2), prepare(3)};
        UNROLL for (int element = 0; element < 4; ++element) {
          if (place_.hasRow(element / 2) && hasPosition(element)) stores[element]();
        }
      }
    }
  }

  FragmentPlace<Index, Shape> place_;
};

}  // namespace fw
