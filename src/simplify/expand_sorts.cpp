// Each element becomes one integer. Its upper bits are the element's *rank*: a key that ascends in
// the wanted order, and is the same for elements that tie. Where positions matter, the lower bits
// are a *tag* with the position. No two integers of a row are then equal, so any way to sort them
// is a stable sort, and both the elements and their positions can be read from the result.
#include "simplify/expand_sorts.h"

#include <limits>

#include "llvm/ADT/STLExtras.h"
#include "simplify/expansion.h"
#include "simplify/least_keys.h"
#include "simplify/ordered_keys.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

// A top-k first looks at groups of elements if a row is this long, and this many times as long as
// k.
constexpr int64_t least_grouped_gpu_row = 1025;
constexpr int64_t least_grouped_cpu_row = 257;
constexpr int64_t least_grouped_ratio = 64;
constexpr int64_t least_group = 8;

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
        descending_(ordering.descending),
        zeros_tie_(categoryOf(x.dtype()) == Category::Float && !ordering.splits_zeros),
        context_(context) {}

  SortedRows run(bool wants_positions) const {
    if (!wants_positions && !zeros_tie_) {
      const Value least = leastOf([&](const Value& x, const Value&) { return ranksOf(x); });
      return {numbersOf(inWantedOrder(least), x_.dtype())};
    }
    return isWide() ? sortByHalves() : sortWithTags();
  }

 private:
  using KeyMaker = llvm::function_ref<Value(const Value& elements, const Value& positions)>;

  bool isWide() const { return bitsOf(x_.dtype()) == 64; }
  Value inWantedOrder(const Value& keys) const { return descending_ ? ~keys : keys; }
  Value positionsUpTo(const Extent& count) const {
    return cast(GraphBuilder::of(x_).addIota(count), DType::I32);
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

  /// A rank of 64 bits leaves no room for a tag. So this sorts by the lower half, and then stably
  /// by the upper half, as a radix sort does.
  SortedRows sortByHalves() const {
    const Value ranks = ranksOf(x_);
    const Value lower = cast(ranks, DType::I32) ^ std::numeric_limits<int32_t>::min();
    const Value by_lower = positionsOfLeast(lower, 32, length_);
    const Value upper = cast(ranksOf(gatherInRange(x_, by_lower)) >> 32, DType::I32);
    const Value positions = gatherInRange(by_lower, positionsOfLeast(upper, 32, count_));
    return {gatherInRange(x_, positions), positions};
  }

  Value positionsOfLeast(const Value& ranks, int rank_bits, const Extent& count) const {
    const Extent length = ranks.shape().back();
    const TaggedRanks tagged(rank_bits, bitsToCount(length, context_.guards));
    return tagged.tagsOf(leastKeys(tagged.join(ranks, positionsUpTo(length)), count, context_));
  }

  /// The least of the integers that `make_keys` makes of the elements.
  ///
  /// If a row is cut into groups, its k first elements lie in the k groups whose own first elements
  /// come first. Finding those takes only a minimum of each group, at the speed of memory.
  Value leastOf(KeyMaker make_keys) const {
    const std::optional<int64_t> group = groupLength();
    if (!group) return leastKeys(make_keys(x_, positionsUpTo(length_)), count_, context_);
    const Value leaders = amin(keysInPieces(ranksOf(x_), *group), {-1});
    const Value groups = positionsOfLeast(leaders, keyBitsOf(x_.dtype()), count_);
    const Value positions = flatten(unsqueeze(groups, -1) * *group + positionsUpTo(*group), -2, -1);
    const Value keys = make_keys(gatherInRange(x_, minimum(positions, length_ - 1)), positions);
    const Value greatest(identityOf(Combiner::Min, 0, keys.dtype()));
    return leastKeys(where(positions < length_, keys, greatest), count_, context_);
  }

  /// The length that makes the groups about as many as the elements of k of them. There is none if
  /// groups would not pay.
  std::optional<int64_t> groupLength() const {
    SizeGuards& guards = context_.guards;
    const int64_t least_row =
        context_.target.is_cpu ? least_grouped_cpu_row : least_grouped_gpu_row;
    if (isWide() || count_ == length_ || !guards.isAtMost(least_row, length_) ||
        !guards.isAtMost(least_grouped_ratio * count_, length_) || guards.isAtMost(count_, 1))
      return std::nullopt;
    int64_t group = least_group;
    while (guards.isAtMost(2 * group * group * count_, length_)) group *= 2;
    return group;
  }

  Value x_;
  Extent length_;
  Extent count_;
  bool descending_;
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
