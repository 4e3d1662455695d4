#include "simplify/sorted_scatter.h"

#include "fusewright/sorting.h"
#include "simplify/expansion.h"

namespace fusewright {
namespace {

// A GPU's thread goes along a run by itself, unless there are few. So longer runs are cut.
constexpr int64_t max_uncut_run = 256;

/// Rows, and for each the target that it goes to.
struct SortedSource {
  Value rows;
  /// They ascend. A row without a target has the number of targets.
  Value targets;
  /// If it is set, `targets[b, e]` is that of the row `order[b, e]`.
  OptionalValue order;
  /// No target has more rows.
  Extent longest_run;
};

SortedSource sortByTarget(const Value& source, const Value& targets, const Extent& target_count,
                          SizeGuards& guards) {
  const Extent count = targets.shape()[1];
  const int target_bits = bitsToCount(target_count + 1, guards);
  const int position_bits = bitsToCount(count, guards);
  const Value narrowed = cast(targets, target_bits < 32 ? DType::I32 : DType::I64);
  if (target_bits + position_bits >= 32) {
    const auto [sorted, order] = sort(narrowed);
    return {source, sorted, cast(order, DType::I32), count};
  }
  // A sort does not know that the upper bits are free, and would take keys twice as wide.
  const Value positions = cast(GraphBuilder::of(source).addIota(count), DType::I32);
  const Value sorted = sort((narrowed << position_bits) | positions).first;
  return {source, sorted >> position_bits, sorted & ((int64_t{1} << position_bits) - 1), count};
}

/// Where the runs of the numbers from 0 to `count` start, in rows that ascend.
Value startsOfRuns(const Value& numbers, const Extent& count) {
  const Value wanted = cast(GraphBuilder::of(numbers).addIota(count + 1), numbers.dtype());
  const Value starts = searchsorted(numbers, broadcast(wanted, {numbers.shape()[0], count + 1}));
  // The clone is a value that can be stored, whatever the search simplifies to.
  return clone(cast(starts, DType::I32));
}

Value reduceRuns(const SortedSource& source, const Value& bounds, const Extent& longest,
                 Combiner combiner) {
  const Shape shape = source.rows.shape();
  // An iteration space has no axis of one element.
  const Node node{.kind = NodeKind::SegmentReduce,
                  .dtype = source.rows.dtype(),
                  .shape = {shape[0], bounds.shape()[1] - 1, shape[2]},
                  .combiner = combiner,
                  .axes = {1},
                  .extent = max(longest, 2)};
  std::vector<Value> operands{source.rows, bounds};
  if (source.order) operands.push_back(*source.order);
  return GraphBuilder::of(bounds).add(node, operands);
}

/// Cuts the runs at every multiple of about the square root of the number of rows, and reduces each
/// piece to one row. Neither a piece nor a run of pieces is then long, however skewed the indices.
SortedSource reducePieces(const SortedSource& source, const Extent& target_count, Combiner combiner,
                          SizeGuards& guards) {
  const Extent count = source.targets.shape()[1];
  const int64_t length = int64_t{1} << (bitsToCount(count, guards) / 2);
  const Extent cuts = (count + length - 1) / length;
  const Value is_cut = (GraphBuilder::of(source.rows).addIota(count) & (length - 1)) == 0;
  const Value starts_piece = is_cut | (source.targets != pad(source.targets, 1, 1, -1));
  const Value piece_numbers = scanWith(cast(starts_piece, DType::I32), Combiner::Sum, 1) - 1;

  const Extent pieces = min(count, target_count + cuts);
  const Value bounds = startsOfRuns(piece_numbers, pieces);
  const Value starts = narrow(bounds, 1, 0, pieces);
  const Value targets = gatherInRange(source.targets, minimum(starts, count - 1));
  return {reduceRuns(source, bounds, length, combiner),
          where(starts < count, targets, target_count), std::nullopt, cuts};
}

}  // namespace

Value totalsBySorting(const Value& source, const Value& index, const Extent& targets,
                      Combiner combiner, const std::string& message, RewriteContext& context) {
  const Value is_valid = (index >= 0) & (index < targets);
  const Value checked = withCheck(cast(index, DType::I64), is_valid, message, Fault::Index);
  SortedSource sorted =
      sortByTarget(source, where(is_valid, checked, targets), targets, context.guards);
  if (!context.target.is_cpu && !context.guards.isAtMost(sorted.longest_run, max_uncut_run))
    sorted = reducePieces(sorted, targets, combiner, context.guards);
  return reduceRuns(sorted, startsOfRuns(sorted.targets, targets), sorted.longest_run, combiner);
}

}  // namespace fusewright
