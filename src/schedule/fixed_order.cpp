#include "schedule/fixed_order.h"

#include "llvm/Support/MathExtras.h"
#include "schedule/tiling.h"
#include "support/dtype.h"

namespace fusewright {

bool dependsOnOrder(Combiner combiner, DType dtype) {
  const bool selects = llvm::is_contained(
      {Combiner::Max, Combiner::Min, Combiner::ArgMax, Combiner::ArgMin}, combiner);
  return !selects && categoryOf(dtype) >= Category::Float;
}

FixedOrder fixedOrderFor(int64_t length) {
  // A run is a 16-byte vector of a 16-bit type. A short row has shorter runs, for more threads.
  const int run = powerOfTwoFor(length, length > 8 && length < 64 ? 4 : 8);
  const int64_t runs = ceilDiv(length, int64_t{run});

  // Neighbouring threads should read a whole cache line together.
  const int coalescing_chains = powerOfTwoFor(runs, 8);
  // Four loads in flight keep DRAM busy, in blocks that are small enough to overlap.
  const int one_block_chains = powerOfTwoFor(ceilDiv(runs, int64_t{4}), 2 * small_block);
  // A thread of a longer row has as many runs as it can keep in registers, up to the point where
  // one row fills a chip.
  const int long_row_chains =
      powerOfTwoFor(ceilDiv(runs, int64_t{max_vectors_in_flight}), max_merged_blocks * small_block);
  const int chains = std::max({coalescing_chains, one_block_chains, long_row_chains});
  return {.run = run, .chains = chains, .depth = ceilDiv(runs, int64_t{chains})};
}

}  // namespace fusewright
