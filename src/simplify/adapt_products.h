// Leaves a graph only the products that a device's libraries take, in the forms that they run fast.
#pragma once

#include "ir/graph.h"
#include "simplify/rewrite_context.h"

namespace fusewright {

/// Whether the product sums no terms, or has no columns or filters. Neither the libraries nor the
/// tensor-core kernels take such a product. They do take one with no rows, which leaves no work.
bool isDegenerateProduct(const Graph& graph, const Node& product, SizeGuards& guards);

/// A main loop moves 8-bit operands in pairs, so their sums must have an even number of terms.
bool sumsWholePairs(const Graph& graph, const Node& matmul, SizeGuards& guards);

/// Whether the node is a convolution that a GPU runs as a matmul: its windows tile the input, and
/// cuDNN is slow with its number of channels. A vision transformer starts with one.
bool isPatchConvolution(const Graph& graph, const Node& node);

/// A product that no library takes is written out as a reduction.
Graph adaptProducts(const Graph& graph, RewriteContext& context);

}  // namespace fusewright
