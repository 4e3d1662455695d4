#include "simplify/groups_as_batches.h"

#include "fusewright/scatters.h"
#include "fusewright/sorting.h"
#include "ops/casts.h"
#include "ops/indexed.h"
#include "ops/products.h"
#include "simplify/expansion.h"

namespace fusewright {
namespace {

/// The slices of x along its first axis that a list of valid indices names.
Value pickSlices(const Value& x, const Value& index) {
  return gatherInRange(x, spreadIndex("grouped_matmul", x, 0, index), 0);
}

/// The group of each of `count` places. A place after the last end gets the last group.
Value groupsOfPlaces(const Value& ends, const Extent& count) {
  const Value groups = searchsorted(ends, positionsUpTo(ends, count), /*right=*/true);
  return stored(cast(minimum(groups, ends.shape()[0] - 1), DType::I32));
}

Value zeroAfterLastEnd(const Value& product, const Value& ends) {
  const Value rows = unsqueeze(positionsUpTo(ends, product.shape()[0]), 1);
  return where(rows < select(ends, 0, -1), product, 0);
}

/// The groups, each padded to a whole number of blocks. A block is as long as the mean group, so
/// twice as many blocks as groups are enough. The spare ones belong to the last group.
struct GroupBlocks {
  /// [count, length, columns], from [total, columns]. The padding holds some other row.
  Value cut(const Value& matrix) const {
    return unflatten(pickSlices(matrix, sources), 0, {count, length});
  }

  Extent length;
  Extent count;
  /// For each group: how far the padding before it has moved it.
  Value shifts;
  /// For each block.
  Value groups;
  /// For each place in the blocks.
  Value is_padding;
  Value sources;
};

/// `total` is the length of the axis that the ends divide.
GroupBlocks padGroupsToBlocks(const Value& ends, const Extent& total) {
  const Extent length = (total - 1) / ends.shape()[0] + 1;
  const Extent count = ends.shape()[0] * 2;
  const Value starts = cast(startsOf(ends), DType::I64);
  const Value blocks = floorDivide(ends - starts + (length - 1), length);
  const Value block_ends = cumsum(blocks, 0);
  const Value shifts = (block_ends - blocks) * length - starts;
  const Value groups = groupsOfPlaces(cast(block_ends, DType::I32), count);

  const Value padded = reshape(GraphBuilder::of(ends).addIota(count * length), {count, length});
  const Value places = padded - unsqueeze(pickSlices(shifts, groups), 1);
  return {.length = length,
          .count = count,
          .shifts = shifts,
          .groups = groups,
          .is_padding = places >= unsqueeze(pickSlices(ends, groups), 1),
          .sources = flatten(minimum(places, total - 1))};
}

}  // namespace

Value startsOf(const Value& ends) {
  return narrow(pad(ends, 0, 1, 0), 0, 0, ends.shape()[0]);
}

Value multiplyRowByRow(const Value& a, const Value& b, const Value& ends, bool widen) {
  const Value matrices = pickSlices(b, groupsOfPlaces(ends, a.shape()[0]));
  return zeroAfterLastEnd(select(matmulWith(unsqueeze(a, 1), matrices, {}, {}, widen), 1, 0), ends);
}

Value multiplyBlocksOfRows(const Value& a, const Value& b, const Value& ends, bool widen) {
  const Extent rows = a.shape()[0];
  const GroupBlocks blocks = padGroupsToBlocks(ends, rows);
  const Value products = matmulWith(blocks.cut(a), pickSlices(b, blocks.groups), {}, {}, widen);
  const Value places =
      positionsUpTo(ends, rows) + pickSlices(blocks.shifts, groupsOfPlaces(ends, rows));
  const Value last = blocks.count * blocks.length - 1;
  return zeroAfterLastEnd(pickSlices(flatten(products, 0, 1), minimum(places, last)), ends);
}

Value multiplyBlocksOfTerms(const Value& a, const Value& b, const Value& ends) {
  const GroupBlocks blocks = padGroupsToBlocks(ends, b.shape()[0]);
  const auto cut_with_zeros = [&](const Value& matrix) {
    return where(unsqueeze(blocks.is_padding, 2), 0, blocks.cut(matrix));
  };
  const Value sums = matmulWith(transpose(cut_with_zeros(transpose(a, 0, 1)), 1, 2),
                                cut_with_zeros(b), {}, {}, /*widen=*/true);
  const Value zeros = broadcast(castToTensor(GraphBuilder::of(sums), 0, sums.dtype()),
                                {ends.shape()[0], a.shape()[0], b.shape()[1]});
  return indexReduce(zeros, 0, blocks.groups, sums);
}

}  // namespace fusewright
