// Each element becomes one integer. Its upper bits are the element's *rank*: a key that ascends in
// the wanted order, and is the same for elements that tie. Where positions matter, the lower bits
// are a *tag* with the position. No two integers of a row are then equal, so any way to sort them
// is a stable sort, and both the elements and their positions can be read from the result.
#include "simplify/expand_sorts.h"

#include <limits>

#include "llvm/ADT/STLExtras.h"
#include "simplify/expansion.h"
#include "simplify/least_keys.h"
#include "simplify/merge_runs.h"
#include "simplify/ordered_keys.h"
#include "simplify/select_least.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

// A top-k first looks at groups of elements if a row is this long, and this many times as long as
// k.
constexpr int64_t least_grouped_gpu_row = 1025;
constexpr int64_t least_grouped_cpu_row = 257;
constexpr int64_t least_grouped_ratio = 64;
constexpr int64_t least_group = 8;

// On a GPU, a top-k of a long row selects its elements and sorts only those, if k is above this but
// at most this share of the row.
constexpr int64_t max_unselected_count = 256;
constexpr int64_t least_selected_ratio = 4;

/// Joins ranks and tags into integers, and takes those apart again.
class TaggedRanks {
 public:
  TaggedRanks(int rank_bits, int tag_bits)
      : dtype_(rank_bits + tag_bits <= 32 ? DType::I32 : DType::I64),
        shift_(dtype_ == DType::I32 ? tag_bits : 32) {}

  Value join(const Value& ranks, const Value& tags) const {
    return (cast(ranks, dtype_) << shift_) | cast(tags, dtype_);
  }
  Value ranksOf(const Value& joined) const { return cast(joined >> shift_, DType::I32); }
  Value tagsOf(const Value& joined) const {
    return cast(joined & ((int64_t{1} << shift_) - 1), DType::I32);
  }

 private:
  DType dtype_;
  int shift_;
};

struct SortedRows {
  Value elements;
  /// Empty unless they were asked for.
  OptionalValue positions;
};

/// Sorts along the last axis.
class RowSorter {
 public:
  RowSorter(const Value& x, Extent count, Ordering ordering, RewriteContext& context)
      : x_(x),
        length_(x.shape().back()),
        count_(std::move(count)),
        ordering_(ordering),
        zeros_tie_(categoryOf(x.dtype()) == Category::Float && !ordering.splits_zeros),
        context_(context) {}

  SortedRows run(bool wants_positions) const {
    if (prefersSelecting(wants_positions)) return sortSelected(wants_positions);
    if (!wants_positions && !zeros_tie_) {
      const Value least = leastOf([&](const Value& x, const Value&) { return ranksOf(x); });
      return {numbersOf(inWantedOrder(least), x_.dtype())};
    }
    return isWide() ? sortWide() : sortWithTags();
  }

 private:
  using KeyMaker = llvm::function_ref<Value(const Value& elements, const Value& positions)>;

  bool isWide() const { return bitsOf(x_.dtype()) == 64; }
  Value inWantedOrder(const Value& keys) const { return ordering_.descending ? ~keys : keys; }
  bool isLongOnGpu() const {
    return !context_.target.is_cpu &&
           !context_.guards.isAtMost(length_, maxBlockRow(context_.target));
  }

  /// The key of -0 is -1. To make it tie with +0, every negative key moves up by one.
  Value ranksOf(const Value& x) const {
    const Value keys = keysOf(x);
    return inWantedOrder(zeros_tie_ ? keys + (keys < 0) : keys);
  }

  SortedRows sortWithTags() const {
    // Where zeros tie, the tag's lowest bit is the sign, so that a -0 comes out as it went in.
    const int sign_bits = zeros_tie_ ? 1 : 0;
    const TaggedRanks tagged(keyBitsOf(x_.dtype()),
                             bitsToCount(length_, context_.guards) + sign_bits);
    const Value least = leastOf([&](const Value& x, const Value& positions) {
      return tagged.join(ranksOf(x), zeros_tie_ ? 2 * positions + (keysOf(x) < 0) : positions);
    });
    const Value tags = tagged.tagsOf(least);
    const Value keys = inWantedOrder(tagged.ranksOf(least));
    return {numbersOf(zeros_tie_ ? keys - (tags & 1) : keys, x_.dtype()), tags >> sign_bits};
  }

  /// A rank of 64 bits leaves no room for a tag, so the positions of a long row's sorted pieces
  /// move beside their ranks.
  SortedRows sortWide() const {
    if (!isLongOnGpu()) return elementsAt(positionsByHalves(ranksOf(x_), count_));
    const int64_t piece = maxBlockRow(context_.target);
    const Value pieces = keysInPieces(ranksOf(x_), piece);
    const Value in_pieces = positionsByHalves(pieces, piece);
    const Value starts = positionsUpTo(x_, pieces.shape()[x_.rank() - 1]) * piece;
    const KeyedRows runs{flatten(stored(gatherInRange(pieces, in_pieces)), -2, -1),
                         flatten(stored(in_pieces + unsqueeze(starts, -1)), -2, -1)};
    return elementsAt(mergeRuns(runs, piece, count_, context_).payload.value());
  }

  SortedRows elementsAt(const Value& positions) const {
    return {gatherInRange(x_, positions), positions};
  }

  /// Sorts by the lower half of each rank, and then stably by the upper half, as a radix sort does.
  Value positionsByHalves(const Value& ranks, const Extent& count) const {
    const Value lower = cast(ranks, DType::I32) ^ std::numeric_limits<int32_t>::min();
    const Value by_lower = positionsOfLeast(lower, 32, ranks.shape().back());
    const Value upper = cast(gatherInRange(ranks, by_lower) >> 32, DType::I32);
    return gatherInRange(by_lower, positionsOfLeast(upper, 32, count));
  }

  Value positionsOfLeast(const Value& ranks, int rank_bits, const Extent& count) const {
    const Extent length = ranks.shape().back();
    const TaggedRanks tagged(rank_bits, bitsToCount(length, context_.guards));
    return tagged.tagsOf(leastKeys(tagged.join(ranks, positionsUpTo(x_, length)), count, context_));
  }

  /// The least of the integers that `make_keys` makes of the elements.
  Value leastOf(KeyMaker make_keys) const {
    const std::optional<int64_t> group = groupLength();
    if (!group) return leastKeys(make_keys(x_, positionsUpTo(x_, length_)), count_, context_);
    const Value groups = positionsOfLeast(leadersOf(*group), keyBitsOf(x_.dtype()), count_);
    return leastKeys(keysAt(membersOf(groups, *group), make_keys), count_, context_);
  }

  /// If a row is cut into groups, its k first elements lie in the k groups whose own first elements
  /// come first. Finding those takes only the least rank of each group, at the speed of memory.
  Value leadersOf(int64_t group) const { return amin(keysInPieces(ranksOf(x_), group), {-1}); }

  Value membersOf(const Value& groups, int64_t group) const {
    return flatten(unsqueeze(groups, -1) * group + positionsUpTo(x_, group), -2, -1);
  }

  /// A position past the end of the row gets the greatest key.
  Value keysAt(const Value& positions, KeyMaker make_keys) const {
    const Value keys = make_keys(gatherInRange(x_, minimum(positions, length_ - 1)), positions);
    return where(positions < length_, keys, Value(identityOf(Combiner::Min, 0, keys.dtype())));
  }

  bool prefersSelecting(bool wants_positions) const {
    SizeGuards& guards = context_.guards;
    if (count_ == length_ || !isLongOnGpu() || guards.isAtMost(count_, 0)) return false;
    const bool lacks_tags = isWide() && (wants_positions || zeros_tie_);
    return (lacks_tags ||
            !guards.isAtMost(count_, context_.target.threshold(max_unselected_count, 2))) &&
           guards.isAtMost(least_selected_ratio * count_, length_);
  }

  /// The selected positions ascend, so a stable sort of their elements keeps the order of ties.
  SortedRows sortSelected(bool wants_positions) const {
    const Value selected = selectedPositions();
    const RowSorter sorter(gatherInRange(x_, selected), count_, ordering_, context_);
    SortedRows sorted = sorter.run(wants_positions);
    if (sorted.positions) sorted.positions = gatherInRange(selected, *sorted.positions);
    return sorted;
  }

  Value selectedPositions() const {
    const int bits = keyBitsOf(x_.dtype());
    const int64_t group = balancedGroup(1);
    if (group < least_selected_ratio) return selectLeast(ranksOf(x_), bits, count_);
    const Value members = membersOf(selectLeast(stored(leadersOf(group)), bits, count_), group);
    const Value ranks = keysAt(members, [&](const Value& x, const Value&) { return ranksOf(x); });
    return gatherInRange(members, selectLeast(ranks, bits, count_));
  }

  /// The length that makes the groups about as many as the elements of k of them.
  int64_t balancedGroup(int64_t least) const {
    int64_t group = least;
    while (context_.guards.isAtMost(2 * group * group * count_, length_)) group *= 2;
    return group;
  }

  /// There is none if groups would not pay.
  std::optional<int64_t> groupLength() const {
    SizeGuards& guards = context_.guards;
    const int64_t least_row =
        context_.target.is_cpu ? least_grouped_cpu_row : least_grouped_gpu_row;
    if (isWide() || count_ == length_ || !guards.isAtMost(least_row, length_) ||
        !guards.isAtMost(least_grouped_ratio * count_, length_) || guards.isAtMost(count_, 1))
      return std::nullopt;
    return balancedGroup(least_group);
  }

  Value x_;
  Extent length_;
  Extent count_;
  Ordering ordering_;
  bool zeros_tie_;
  RewriteContext& context_;
};

/// Whether the graph uses the positions of this sort. Both its parts are then spelled alike, so
/// that they merge into one.
bool hasPositionsOf(const Graph& graph, const Node& sort) {
  return llvm::any_of(graph.nodes, [&](const Node& node) {
    return node.kind == NodeKind::Sort && node.part == 1 && node.operands == sort.operands &&
           node.axes == sort.axes && node.shape == sort.shape && node.ordering == sort.ordering;
  });
}

}  // namespace

Graph expandSorts(const Graph& graph, RewriteContext& context) {
  return expandNodes(
      graph, [](const Node& node) { return node.kind == NodeKind::Sort; },
      [&](NodeId id, llvm::ArrayRef<Value> operands) {
        const Node& node = graph[id];
        const int axis = node.axes[0];
        const RowSorter sorter(transpose(operands[0], axis, -1), node.shape[axis], node.ordering,
                               context);
        const SortedRows sorted = sorter.run(hasPositionsOf(graph, node));
        return transpose(node.part == 0 ? sorted.elements : sorted.positions.value(), axis, -1);
      });
}

}  // namespace fusewright
