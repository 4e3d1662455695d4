// Running opaque calls, for the reference evaluator and the executor alike.
#pragma once

#include "fusewright/tensor.h"
#include "ir/graph.h"
#include "llvm/ADT/ArrayRef.h"

namespace fusewright {

/// Has the host's handler run the Opaque node `call`. Throws if there is no handler.
std::vector<Tensor> callOpaque(const Graph& graph, NodeId call, const OpaqueHandler& handler,
                               const std::vector<Tensor>& operands);

/// The tensor for an OpaqueResult node. Throws unless it is what the node declares.
Tensor checkedResult(const Graph& graph, NodeId result, llvm::ArrayRef<int64_t> shape,
                     llvm::ArrayRef<Tensor> returned, Place place);

}  // namespace fusewright
