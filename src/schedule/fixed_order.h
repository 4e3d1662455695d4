// The order in which a GPU reduces a row in batch-invariant mode. It follows from the row's length.
//
// The row is cut into *runs* of neighbouring elements, which are dealt in turn to a number of
// *chains*. Each chain takes its runs one after another. The chains' states are then merged in a
// balanced binary tree of neighbours. With runs of 2 and 4 chains, a sum of 12 elements is:
//
//     chain 0: x0 + x1 + x8 + x9 ───┐
//     chain 1: x2 + x3 + x10 + x11 ─┴─┐
//     chain 2: x4 + x5 ─────────────┐ ├─ total
//     chain 3: x6 + x7 ─────────────┴─┘
//
// One thread computes each chain. Any aligned power of two of the chains is a subtree, so the bits
// are the same however those threads are divided among warps, blocks, clusters and launches, and
// whether neighbouring threads have neighbouring chains or neighbouring rows.
#pragma once

#include "ir/op_table.h"

namespace fusewright {

/// Whether a reduction or a scan of such elements rounds, so that its bits depend on their order.
bool dependsOnOrder(Combiner combiner, DType dtype);

struct FixedOrder {
  /// The elements of a run, and the number of chains. Both are powers of two.
  int run = 1;
  int chains = 1;
  /// The runs of the longest chain.
  int64_t depth = 1;
};

/// One more launch can merge the states of this many blocks, with a thread for each.
constexpr int max_merged_blocks = 1024;

/// A change to this function changes the bits of users' results.
FixedOrder fixedOrderFor(int64_t length);

}  // namespace fusewright
