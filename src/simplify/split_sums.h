// Split-K for batch-invariant matmuls.
//
// A narrow product with a long sum has too few tiles to fill a GPU. A library would split the sum
// by the number of rows, and so change a row's bits with the batch. This split depends only on the
// length of the sum, since either operand may be the one that holds the batch.
#pragma once

#include "ir/graph.h"
#include "simplify/rewrite_context.h"

namespace fusewright {

/// Makes each such matmul a batch of matmuls with f32 results, one for each part of K. Elementwise
/// ops then add those in order, add the bias, and round.
Graph splitLongSums(const Graph& graph, RewriteContext& context);

}  // namespace fusewright
