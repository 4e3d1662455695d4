// Finds the matmuls that are faster as reductions, which fuse with what computes their operands.
#pragma once

#include "ops/graph_builder.h"
#include "simplify/rewrite_context.h"

namespace fusewright {

/// Whether the node is a matmul that uses each element of its largest matrix only once or a few
/// times, so that memory bounds it, and that a library would not run as fast as a reduction.
bool isFasterAsReduction(const Graph& graph, const Node& node, RewriteContext& context);

/// Such a matmul as reductions, which read the right operand once for all rows.
Value writeOutRows(const Graph& graph, const Node& matmul, std::vector<Value> operands,
                   RewriteTarget target);

}  // namespace fusewright
