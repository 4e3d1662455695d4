// Which dtypes and sizes of attention the main loops cover, forward and backward.
#pragma once

#include "ir/graph.h"
#include "simplify/rewrite_context.h"

namespace fusewright {

struct AttentionProducts {
  /// The matmuls that make scores, or their gradients.
  llvm::SmallVector<NodeId, 2> first;
  /// The matmuls that sum over them.
  llvm::SmallVector<NodeId, 3> last;
  /// Those of all the matmuls.
  llvm::SmallVector<Extent, 5> head_sizes;
  int64_t max_head_size = 0;
  DType logits = DType::F32;
};

/// The narrowest dtype that is known to hold all operands.
DType multipliedType(const Graph& graph, const AttentionProducts& products);

/// Lists the features that the products require, and those that each implementation supports and
/// lacks. Returns nothing if one implementation has them all.
std::optional<std::string> whyUnsupported(const Graph& graph, const AttentionProducts& products,
                                          RewriteContext& context);

/// A kernel's tiles are as wide as its heads.
void specializeHeadSizes(const AttentionProducts& products, RewriteContext& context);

}  // namespace fusewright
