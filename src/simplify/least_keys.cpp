// A CPU's thread sorts a row of any length. A GPU's block sorts a row in its registers, so a longer
// row is cut into pieces, and further kernels combine the sorted pieces.
#include "simplify/least_keys.h"

#include "simplify/expansion.h"

namespace fusewright {
namespace {

// The keys that one thread of a GPU sorts in its registers, and those that a block does.
constexpr int64_t max_thread_row = 16;
constexpr int64_t max_block_row = 256 * max_thread_row;

Value sortInKernel(const Value& keys, const Extent& count, Ordering ordering = {}) {
  Node sort{.kind = NodeKind::Sort,
            .dtype = keys.dtype(),
            .shape = keys.shape(),
            .axes = {keys.rank() - 1},
            .ordering = ordering};
  sort.shape.back() = count;
  return GraphBuilder::of(keys).add(sort, {keys});
}

Value paddedKeys(const Value& keys, const Extent& length) {
  const Value greatest(identityOf(Combiner::Min, 0, keys.dtype()));
  return pad(keys, -1, 0, length - keys.shape().back(), greatest);
}

/// Sorts the keys that are `stride` apart within each run of `length * stride`.
Value sortStrided(const Value& keys, int64_t length, int64_t stride, Ordering ordering) {
  const Shape runs{keys.shape().back() / (length * stride), length, stride};
  const Value sorted = sortInKernel(transpose(unflatten(keys, -1, runs), -2, -1), length, ordering);
  return flatten(transpose(sorted, -2, -1), -3, -1);
}

/// Inverts the keys of every other run, so that an ascending sort makes those runs descend.
Value withOddRunsInverted(const Value& keys, int64_t run) {
  const Value is_odd = (GraphBuilder::of(keys).addIota(keys.shape().back()) & run) != 0;
  return where(is_odd, ~keys, keys);
}

/// A bitonic sort. Each round merges a rising and a falling run into one. A few of its stages
/// together are a merge of keys that lie far apart, and the last ones are a merge within each
/// piece.
Value sortLongRows(const Value& keys, SizeGuards& guards) {
  const int64_t length = int64_t{1} << bitsToCount(keys.shape().back(), guards);
  Value row = paddedKeys(keys, length);
  for (int64_t run = max_block_row; run <= length; run *= 2) {
    row = withOddRunsInverted(row, run);
    for (int64_t span = run; span > max_block_row;) {
      const int64_t merged = std::min(span / max_block_row, max_thread_row);
      span /= merged;
      row = sortStrided(row, merged, span, {.is_bitonic = true});
    }
    row = sortStrided(row, max_block_row, 1, {.is_bitonic = run > max_block_row});
    row = withOddRunsInverted(row, run);
  }
  return row;
}

}  // namespace

Value keysInPieces(const Value& keys, int64_t length) {
  const Extent pieces = (keys.shape().back() + length - 1) / length;
  return unflatten(paddedKeys(keys, pieces * length), -1, {pieces, length});
}

Value leastKeys(const Value& keys, const Extent& count, RewriteContext& context) {
  SizeGuards& guards = context.guards;
  const Extent length = keys.shape().back();
  if (guards.isAtMost(length, 1) || guards.isAtMost(count, 0)) return narrow(keys, -1, 0, count);
  if (guards.isAtMost(count, 1)) return narrow(amin(keys, {-1}, true), -1, 0, count);
  if (context.target.is_cpu || guards.isAtMost(length, max_block_row))
    return sortInKernel(keys, count);
  if (!guards.isAtMost(4 * count, max_block_row))
    return narrow(sortLongRows(keys, guards), -1, 0, count);
  const Value finalists = sortInKernel(keysInPieces(keys, max_block_row), count);
  return leastKeys(flatten(finalists, -2, -1), count, context);
}

}  // namespace fusewright
