// Keeps a CPU's variances and products from overflowing on the way to a result that fits.
#pragma once

#include "ir/graph.h"
#include "simplify/rewrite_context.h"

namespace fusewright {

/// Computes `var`, `std`, `prod` and `cumprod` of f32 in f64, and makes a product with a zero
/// factor zero in any order. PyTorch's CPU kernels get these right, and its GPU kernels do not. The
/// variance of a norm stays f32, as it does in PyTorch. Given the context of a plan that is not
/// batch-invariant, a variance of rows that are in memory takes one pass over them, and so has
/// other last bits than one of computed rows.
Graph widenStatistics(const Graph& graph, RewriteContext* context = nullptr);

}  // namespace fusewright
