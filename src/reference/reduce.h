// Evaluates the nodes that have a combiner.
#pragma once

#include "fusewright/tensor.h"
#include "ir/graph.h"

namespace fusewright {

/// `result` is dense and row-major.
void evaluateReduce(const Node& node, const Tensor& x, const Tensor& result);
void evaluateScan(const Node& node, const Tensor& x, const Tensor& result);
/// `longest` is the value of the node's extent.
void evaluateSegmentReduce(const Node& node, int64_t longest, llvm::ArrayRef<Tensor> operands,
                           const Tensor& result);

/// Does a Scatter that accumulates in x, and returns whether every index was in range.
bool evaluateAccumulation(const Node& node, const Tensor& x, const Tensor& index,
                          const Tensor& source);

}  // namespace fusewright
