// A merge sort whose rounds are gathers. Each round merges pairs of neighbouring runs. An element
// of its result finds its *split* by a binary search: the place in the left run up to which keys
// come before that element. The element is then the next key of one of the two runs. This is the
// search along a diagonal that is known as merge path.
//
// Splits rise by at most 1 from each element to the next. So a large round first finds those of a
// few samples, and each other element searches only near the sample before it.
#include "simplify/merge_runs.h"

#include <bit>

#include "ops/operands.h"
#include "simplify/expansion.h"
#include "sizes/extent_algebra.h"

namespace fusewright {
namespace {

constexpr int64_t sample_distance = 32;
// With fewer keys, all their searches take less time than a further kernel does.
constexpr int64_t least_sampled_keys = int64_t{1} << 19;

/// The pair of runs that each of some elements of a round's result comes from. All places count
/// from the start of the row.
struct RunPair {
  Value left_end;
  Value right_end;
  /// The element's split, plus the like place in the right run.
  Value split_sum;
  /// The bounds of the split.
  Value lowest;
  Value highest;
};

class MergeRound {
 public:
  MergeRound(const Value& keys, int64_t run)
      : keys_(keys), length_(keys.shape().back()), run_(run) {}

  /// Where each of the first `count` elements of the result comes from.
  Value sources(const Extent& count, bool takes_samples) const {
    const Value places = positionsUpTo(keys_, count);
    const RunPair pair = pairOf(places);
    const Value left = takes_samples ? splitsNearSamples(places, pair) : splitsOf(pair);
    const Value right = pair.split_sum - left;
    const Value takes_left =
        (right >= pair.right_end) | ((left < pair.left_end) & (keyAt(left) <= keyAt(right)));
    return where(takes_left, left, right);
  }

 private:
  Value inEachRow(const Value& places) const {
    Shape shape = keys_.shape();
    shape.back() = places.shape().back();
    return broadcast(places, shape);
  }

  /// A search that has ended may probe outside the row, and does not use what it finds there.
  Value keyAt(const Value& places) const {
    return gatherInRange(keys_, clamp(places, 0, Value(length_ - 1)));
  }

  RunPair pairOf(const Value& places) const {
    const Value start = places & -(2 * run_);
    const Value left_end = start + minimum(length_ - start, run_);
    const Value right_end = left_end + minimum(length_ - left_end, run_);
    const Value split_sum = places + left_end;
    return {left_end, right_end, split_sum, maximum(start, split_sum - right_end),
            minimum(places, left_end)};
  }

  /// Each split is known to lie less than `span` after `pair.lowest`.
  Value search(const RunPair& pair, int64_t span) const {
    Value split = inEachRow(pair.lowest);
    for (int64_t step = span / 2; step > 0; step /= 2) {
      const Value further = minimum(split + step, pair.highest);
      split = where(keyAt(further - 1) <= keyAt(pair.split_sum - further), further, split);
    }
    return split;
  }

  Value splitsOf(const RunPair& pair) const { return search(pair, 2 * run_); }

  Value splitsNearSamples(const Value& places, RunPair pair) const {
    const Extent count = places.shape().back();
    const Extent samples = (count + sample_distance - 1) / sample_distance;
    const Value sampled = stored(splitsOf(pairOf(positionsUpTo(keys_, samples) * sample_distance)));
    const Value numbers = places >> std::countr_zero<uint64_t>(sample_distance);
    pair.lowest = maximum(pair.lowest, gatherInRange(sampled, inEachRow(numbers)));
    return search(pair, sample_distance);
  }

  Value keys_;
  Extent length_;
  int64_t run_;
};

}  // namespace

KeyedRows mergeRuns(KeyedRows rows, int64_t run, const Extent& count, RewriteContext& context) {
  const Extent length = rows.keys.shape().back();
  SizeGuards& guards = context.guards;
  const int64_t least_keys = context.target.threshold(least_sampled_keys, 512);
  const bool takes_samples = guards.isAtMost(least_keys, productOf(rows.keys.shape()));
  for (; !guards.isAtMost(length, 2 * run); run *= 2) {
    const Value sources = MergeRound(rows.keys, run).sources(length, takes_samples);
    rows.keys = stored(gatherInRange(rows.keys, sources));
    if (rows.payload) rows.payload = stored(gatherInRange(*rows.payload, sources));
  }
  // The last gathers are left to the kernels that use the result.
  const Value sources = stored(MergeRound(rows.keys, run).sources(count, takes_samples));
  rows.keys = gatherInRange(rows.keys, sources);
  if (rows.payload) rows.payload = gatherInRange(*rows.payload, sources);
  return rows;
}

}  // namespace fusewright
