// A radix selection with digits of one bit. Each digit takes one count over the row, so all of them
// fuse into one kernel that keeps the row on the chip, as a norm does.
#include "simplify/select_least.h"

#include "fusewright/sorting.h"
#include "simplify/expansion.h"

namespace fusewright {
namespace {

Value countInRow(const Value& condition) {
  return unsqueeze(reduce(cast(condition, DType::I32), Combiner::Sum, 0, {condition.rank() - 1}),
                   -1);
}

Value runningCount(const Value& condition) {
  return scanWith(cast(condition, DType::I32), Combiner::Sum, condition.rank() - 1);
}

/// The greatest of the `count` least keys. It is the greatest number that has fewer than `count`
/// keys below it.
Value thresholdOf(const Value& keys, int key_bits, const Extent& count) {
  const auto least = static_cast<int64_t>(~uint64_t{0} << (key_bits - 1));
  Value threshold = cast(where(countInRow(keys < 0) < count, 0, least), keys.dtype());
  for (int bit = key_bits - 2; bit >= 0; --bit) {
    const Value raised = threshold | (int64_t{1} << bit);
    threshold = where(countInRow(keys < raised) < count, raised, threshold);
  }
  return threshold;
}

}  // namespace

Value selectLeast(const Value& keys, int key_bits, const Extent& count) {
  const Value threshold = thresholdOf(keys, key_bits, count);
  const Value is_below = keys < threshold;
  const Value wanted_ties = count - countInRow(is_below);
  const Value taken =
      runningCount(is_below) + minimum(runningCount(keys == threshold), wanted_ties);
  Shape shape = keys.shape();
  shape.back() = count;
  const Value numbers = broadcast(positionsUpTo(keys, count), shape);
  return stored(cast(searchsorted(taken, numbers, /*right=*/true), DType::I32));
}

}  // namespace fusewright
