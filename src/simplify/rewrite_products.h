// The frame of a pass that replaces products and copies all other nodes.
#pragma once

#include "llvm/ADT/STLFunctionalExtras.h"
#include "ops/graph_builder.h"

namespace fusewright {

/// Builds what replaces the product with this id in the old graph, from its operands' new values.
using ProductRewriter = llvm::function_ref<Value(GraphBuilder&, NodeId, std::vector<Value>)>;

Graph rewriteProducts(const Graph& graph, ProductRewriter rewrite);

}  // namespace fusewright
