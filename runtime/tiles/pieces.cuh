// How a main loop receives its pieces: the generated lambdas that load its operands, test its mask
// and compute its logits. src/cuda/pieces.cpp writes them.
//
// Every piece takes the batch as its first argument. A main loop calls a piece only for rows and
// stream positions that exist. A piece that a kernel does not have is nullptr.
namespace fw {

template <class Piece>
constexpr bool is_given = true;
template <>
constexpr bool is_given<decltype(nullptr)> = false;

/// The loaded and checked indices that the address of a gathered row depends on, such as its page.
template <class Index, int Count>
struct GatherIndices {
  static constexpr bool is_empty = Count == 0;
  Index at[Count + is_empty];
};

/// An operand that threads load, in vectors of 8 elements.
template <class Locate, class Load>
struct ByThreads {
  /// `locate(batch, row)` returns the row's GatherIndices, and may prefetch the row into L2.
  Locate locate;
  /// `load(batch, row, indices)` returns a function `(vector, wanted, to)`. That function writes
  /// the row's vector number `vector` to `to`, or zeros unless `wanted`. It may only start a
  /// cp.async.
  Load load;
};
template <class... Pieces>
ByThreads(Pieces...) -> ByThreads<Pieces...>;

/// Further tests for a mask that reads labels of the positions, such as the numbers of their
/// documents. Each takes `(batch, row, first, last)`.
template <class IsInOrder = decltype(nullptr), class HidesAll = decltype(nullptr),
          class ShowsAll = decltype(nullptr)>
struct SortedSpanTests {
  /// A span is sorted if this holds for all neighbours in it, whatever the row. Without this piece,
  /// every span is sorted.
  IsInOrder is_in_order;
  // As in Mask, but they are right only for a sorted span.
  HidesAll hides_all;
  ShowsAll shows_all;
};
template <class... Pieces>
SortedSpanTests(Pieces...) -> SortedSpanTests<Pieces...>;

/// The tests of a mask, which hides some stream positions from some rows.
template <class Hides, class HidesAll, class ShowsAll, class MaySkip,
          class Sorted = SortedSpanTests<>>
struct Mask {
  /// `hides(batch, row, position)` is the mask itself.
  Hides hides;
  // These two take `(batch, row, first, last)`, and judge all positions from `first` to `last` at
  // once. They return false when in doubt.
  HidesAll hides_all;
  ShowsAll shows_all;
  /// One bool for the whole call. If it is false, a hidden position may still put a NaN into the
  /// result, so no tile may be skipped, and `hides_all` is false too.
  MaySkip may_skip;
  /// Only a mask without `shows_all` has any.
  Sorted sorted = {};
};
template <class... Pieces>
Mask(Pieces...) -> Mask<Pieces...>;

/// The function from a score to its logit, as `(batch, row, position, score)`, in two versions.
template <class General, class Unmasked>
struct Logits {
  /// This one is right at any position.
  General general;
  /// This one is right only where the mask shows the position, and leaves out the last
  /// multiplication, by `factor`. The softmax folds that into the multiply-add of its exponent.
  Unmasked unmasked;
  f32 factor;

  /// The factor must keep the order of the logits, and stay a normal number times log2(e).
  FW_DEVICE bool usesUnmasked(bool tile_is_unmasked) const {
    return tile_is_unmasked && factor > 1e-30f && factor < 1e30f;
  }
  /// The factor that a tile's logits still lack.
  FW_DEVICE f32 scaleOf(bool tile_is_unmasked) const {
    return usesUnmasked(tile_is_unmasked) ? factor : 1;
  }
};
template <class General, class Unmasked>
Logits(General, Unmasked, f32) -> Logits<General, Unmasked>;

// The pieces build their vectors with the next three.

template <class T>
FW_DEVICE Packet<16> packetOf(const T (&vector)[8]) {
  Packet<16> packet;
  memcpy(&packet, vector, sizeof(packet));
  return packet;
}
template <class T>
FW_DEVICE Packet<16> narrowedPacketOf(const f32 (&vector)[8]) {
  T narrowed[8];
  narrow(narrowed, vector);
  return packetOf(narrowed);
}
FW_DEVICE Packet<16> choose(bool first, Packet<16> a, Packet<16> b) {
  UNROLL for (int i = 0; i < 4; ++i) a.words[i] = first ? a.words[i] : b.words[i];
  return a;
}

}  // namespace fw
