// Evaluates Reduce and Scan nodes.
#pragma once

#include "fusewright/tensor.h"
#include "ir/graph.h"

namespace fusewright {

/// `result` is dense and row-major.
void evaluateReduce(const Node& node, const Tensor& x, const Tensor& result);
void evaluateScan(const Node& node, const Tensor& x, const Tensor& result);

}  // namespace fusewright
