// Evaluates the nodes that depend on the order of elements.
#pragma once

#include "fusewright/tensor.h"
#include "ir/graph.h"

namespace fusewright {

// Each fills `result`, which is dense and row-major.
void evaluateSort(const Node& node, const Tensor& x, const Tensor& result);
void evaluateSearch(const Node& node, const Tensor& sorted, const Tensor& values,
                    const Tensor& result);

}  // namespace fusewright
