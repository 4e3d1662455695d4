// Pads large 16-bit matmuls with zeros. cuBLAS has its fast kernels only for matrices whose rows
// are multiples of 16 bytes, which a vocabulary such as GPT-2's 50,257 does not make.
#pragma once

#include <array>

#include "ir/graph.h"

namespace fusewright {

/// M, K and N of an [M, K] by [K, N] matmul, or a number for each of them.
using MatmulSides = std::array<int64_t, 3>;

/// How many zeros to append to each side. A transposed operand is column-major. The result is
/// always row-major.
MatmulSides matmulPadding(int element_bytes, MatmulSides sides, bool a_is_transposed,
                          bool b_is_transposed);

/// For a GPU. Matmuls that pad one matrix in the same way share its copy once the graph has been
/// simplified, even if one of them transposes it.
Graph padMatmuls(const Graph& graph);

}  // namespace fusewright
