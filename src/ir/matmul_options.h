// How a Matmul node may be run. The node's `value` holds these options as bits.
#pragma once

#include "ir/graph.h"

namespace fusewright {

struct MatmulOptions {
  /// A GPU may round f32 operands to TF32, which has 10 bits of mantissa, to use its tensor cores.
  bool tf32 = false;
  /// The compiler may copy the operands into larger matrices that a library multiplies faster.
  bool pad = true;
};

/// Any other kind of node has the defaults.
MatmulOptions matmulOptionsOf(const Node& node);
void setMatmulOptions(Node& matmul, MatmulOptions options);

}  // namespace fusewright
