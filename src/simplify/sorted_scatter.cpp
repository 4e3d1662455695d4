#include "simplify/sorted_scatter.h"

#include "fusewright/sorting.h"
#include "ops/sort_part.h"
#include "simplify/expansion.h"
#include "simplify/known_runs.h"

namespace fusewright {
namespace {

// With no more rows than this, a GPU need not cut long runs.
constexpr int64_t max_uncut_run = 256;

/// Rows, and for each the target that it goes to.
struct SortedSource {
  Value rows;
  /// They ascend. A row without a target has the number of targets.
  Value targets;
  /// If it is set, `targets[b, e]` is that of the row `order[b, e]`.
  OptionalValue order;
  /// Where the run of each target starts, and where the last one ends.
  Value bounds;
};

/// Where the runs of the numbers from 0 to `count` start, in rows that ascend.
Value startsOfRuns(const Value& numbers, const Extent& count) {
  const Value wanted = cast(GraphBuilder::of(numbers).addIota(count + 1), numbers.dtype());
  const Value starts = searchsorted(numbers, broadcast(wanted, {numbers.shape()[0], count + 1}));
  return stored(cast(starts, DType::I32));
}

SortedSource sortByTarget(const Value& source, const Value& targets, const Extent& target_count,
                          SizeGuards& guards) {
  const Extent count = targets.shape()[1];
  const int target_bits = bitsToCount(target_count + 1, guards);
  const int position_bits = bitsToCount(count, guards);
  if (target_bits + position_bits >= 32) {
    const auto [sorted, order] = sort(targets);
    return {source, sorted, cast(order, DType::I32), startsOfRuns(sorted, target_count)};
  }
  // A sort does not know that the upper bits are free, and would take keys twice as wide.
  const Value sorted = sort((targets << position_bits) | positionsUpTo(source, count)).first;
  const Value numbers = sorted >> position_bits;
  const Value order = sorted & ((int64_t{1} << position_bits) - 1);
  return {source, numbers, order, startsOfRuns(numbers, target_count)};
}

/// The rows are in order already. `ends` has the end of each run but the last.
SortedSource inKnownRuns(const Value& source, const Value& index, const Value& ends) {
  const Extent count = index.shape()[1];
  GraphBuilder::of(index).require(count, Requirement::Relation::AtMost, max_sorted_row,
                                  "a scatter has too many indices");
  const Value inside = cast(clamp(ends, 0, Value(count)), DType::I32);
  const Value bounds = stored(pad(pad(inside, 0, 1, 0), 0, 0, 1, count));
  return {source, cast(index, DType::I32), std::nullopt,
          broadcast(bounds, {index.shape()[0], bounds.shape()[0]})};
}

/// `bounds` is in memory, since all threads of a run would otherwise wait for the same search.
Value reduceRuns(const Value& rows, const OptionalValue& order, const Value& bounds,
                 const Extent& runs, int64_t step, const Extent& longest, Combiner combiner) {
  // An iteration space has no axis of one element.
  const Node node{.kind = NodeKind::SegmentReduce,
                  .dtype = rows.dtype(),
                  .shape = {rows.shape()[0], runs, rows.shape()[2]},
                  .combiner = combiner,
                  .axes = {1},
                  .extent = max(longest, 2),
                  .step = step};
  std::vector<Value> operands{rows, bounds};
  if (order) operands.push_back(*order);
  return GraphBuilder::of(bounds).add(node, operands);
}

/// Reduces the rows from each start up to its end where `is_wanted` holds, and elsewhere no rows.
Value reduceRanges(const Value& rows, const OptionalValue& order, const Value& is_wanted,
                   const Value& starts, const Value& ends, const Extent& longest,
                   Combiner combiner) {
  const Value is_end = positionsUpTo(rows, 2) == 1;
  const Value bounds =
      where(is_end & unsqueeze(is_wanted, -1), unsqueeze(ends, -1), unsqueeze(starts, -1));
  return reduceRuns(rows, order, flatten(stored(bounds), 1, 2), starts.shape()[1], 2, longest,
                    combiner);
}

/// The sorted rows have a *cut* at each multiple of `length`, so a longer run has at least one.
/// Each cut of such a run reduces the rows up to the next one, and the first also those before it.
/// Returns a row for each cut, which at the first of a long run is the total of that run.
Value totalsOfLongRuns(const SortedSource& source, int64_t length, Combiner combiner) {
  const Value& bounds = source.bounds;
  const Extent cuts = (source.targets.shape()[1] + length - 1) / length;
  const Value numbers = broadcast(positionsUpTo(bounds, cuts), {bounds.shape()[0], cuts});
  const Value places = numbers * length;
  const Value targets = gatherInRange(source.targets, places);
  const Value start = gatherInRange(bounds, targets);
  const Value end = gatherInRange(bounds, minimum(targets + 1, bounds.shape()[1] - 1));
  const Value is_long = end - start > length;
  const Value is_first = start > places - length;
  const Value pieces =
      reduceRanges(source.rows, source.order, is_long, where(is_first, start, places),
                   minimum(end, places + length), 2 * length, combiner);
  return reduceRanges(pieces, std::nullopt, is_long & is_first, numbers,
                      floorDivide(end + (length - 1), length), cuts, combiner);
}

/// A GPU's thread goes along a run by itself, so it takes only runs of up to about the square root
/// of the number of rows. No thread then loops for long, however skewed the indices.
Value reduceCutRuns(const SortedSource& source, Combiner combiner, SizeGuards& guards) {
  const Value& bounds = source.bounds;
  const int64_t length = int64_t{1} << (bitsToCount(source.targets.shape()[1], guards) / 2);
  const Extent runs = bounds.shape()[1] - 1;
  const Value of_short = reduceRuns(source.rows, source.order, bounds, runs, 1, length, combiner);

  const Value start = narrow(bounds, 1, 0, runs);
  const Value is_long = unsqueeze(narrow(bounds, 1, 1, runs) - start > length, -1);
  const Value first_cut =
      where(is_long, unsqueeze(floorDivide(start + (length - 1), length), -1), 0);
  const Value of_long = gatherInRange(totalsOfLongRuns(source, length, combiner),
                                      broadcast(first_cut, of_short.shape()), 1);
  return where(is_long, of_long, of_short);
}

}  // namespace

Value totalsBySorting(const Value& source, const Value& index, const Extent& targets,
                      Combiner combiner, const std::string& message, RewriteContext& context) {
  SizeGuards& guards = context.guards;
  const OptionalValue ends = findEndsOfRuns(index);
  const SortedSource sorted =
      ends && ends->shape()[0] + 1 == targets
          ? inKnownRuns(source, index, *ends)
          : sortByTarget(source, checkedTargets(index, targets, message, guards), targets, guards);
  const Extent count = index.shape()[1];
  if (context.target.is_cpu || guards.isAtMost(count, context.target.threshold(max_uncut_run, 8)))
    return reduceRuns(source, sorted.order, sorted.bounds, targets, 1, count, combiner);
  return reduceCutRuns(sorted, combiner, guards);
}

}  // namespace fusewright
