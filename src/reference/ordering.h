// Evaluates the nodes that depend on the order of elements.
#pragma once

#include "fusewright/tensor.h"
#include "ir/graph.h"

namespace fusewright {

/// `result` is dense and row-major.
void evaluateSearch(const Node& node, const Tensor& sorted, const Tensor& values,
                    const Tensor& result);

}  // namespace fusewright
