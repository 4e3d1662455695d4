// Which axes the nodes that multiply and sum, such as a matmul, sum over.
#pragma once

#include "ir/graph.h"

namespace fusewright {

/// The extents of the axes that the node contracts: a matmul's K, a convolution's channels and
/// filter sizes, or the number of keys that attention weighs. Empty for any other node, a Reduce
/// included.
std::vector<Extent> contractedExtents(const Graph& graph, const Node& node);

/// Whether the node is a product that a GPU's generated kernels can compute on tensor cores.
bool hasMainLoop(const Graph& graph, const Node& node);

/// So many terms, or so many columns, share a scale in a block-scaled matmul.
constexpr int64_t scale_block_length = 128;

inline Extent scaleBlocksOf(const Extent& length) {
  return (length + (scale_block_length - 1)) / scale_block_length;
}

/// The length of the axis that a grouped matmul's ends divide.
Extent groupedExtent(const Graph& graph, const Node& node);

/// Whether it is a matmul of narrower floats with an f32 result, which no library is asked for.
bool isWideningMatmul(const Graph& graph, const Node& node);

inline bool isFloat8(DType dtype) {
  return dtype == DType::F8E4M3 || dtype == DType::F8E5M2;
}

/// Whether the node is a matmul or a convolution of u8 by i8, or a matmul of i8 by i8. It has no
/// bias, and its result is i32.
bool isByteProduct(const Node& node);

}  // namespace fusewright
