// A CPU's thread sorts a row of any length. A GPU's block sorts a row in its registers, so a longer
// row is cut into pieces, and further kernels combine the sorted pieces.
#include "simplify/least_keys.h"

#include "simplify/expansion.h"
#include "simplify/merge_runs.h"

namespace fusewright {
namespace {

Value sortInKernel(const Value& keys, const Extent& count) {
  Node sort{.kind = NodeKind::Sort,
            .dtype = keys.dtype(),
            .shape = keys.shape(),
            .axes = {keys.rank() - 1}};
  sort.shape.back() = count;
  return GraphBuilder::of(keys).add(sort, {keys});
}

Value paddedKeys(const Value& keys, const Extent& length) {
  const Value greatest(identityOf(Combiner::Min, 0, keys.dtype()));
  return pad(keys, -1, 0, length - keys.shape().back(), greatest);
}

}  // namespace

int64_t maxBlockRow(RewriteTarget target) {
  return target.threshold(4096, 32);
}

Value keysInPieces(const Value& keys, int64_t length) {
  const Extent pieces = (keys.shape().back() + length - 1) / length;
  return unflatten(paddedKeys(keys, pieces * length), -1, {pieces, length});
}

Value leastKeys(const Value& keys, const Extent& count, RewriteContext& context) {
  SizeGuards& guards = context.guards;
  const Extent length = keys.shape().back();
  const int64_t max_block_row = maxBlockRow(context.target);
  if (guards.isAtMost(length, 1) || guards.isAtMost(count, 0)) return narrow(keys, -1, 0, count);
  if (guards.isAtMost(count, 1)) return narrow(amin(keys, {-1}, true), -1, 0, count);
  if (context.target.is_cpu || guards.isAtMost(length, max_block_row))
    return sortInKernel(keys, count);
  if (!guards.isAtMost(4 * count, max_block_row)) {
    const Value runs = sortInKernel(keysInPieces(keys, max_block_row), max_block_row);
    return mergeRuns({flatten(runs, -2, -1)}, max_block_row, count, context).keys;
  }
  const Value finalists = sortInKernel(keysInPieces(keys, max_block_row), count);
  return leastKeys(flatten(finalists, -2, -1), count, context);
}

}  // namespace fusewright
