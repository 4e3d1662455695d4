// A graph made ready to plan: simplified, and with a node of its own for each thing to write.
#pragma once

#include "ir/graph.h"

namespace fusewright {

struct Program {
  explicit Program(const Graph& original);

  /// Outputs other than views are distinct nodes, and none is an input or a number. The first
  /// operand of a scatter is a clone or a scatter that nothing else uses, and the two share their
  /// memory. A packed output is the clone of a clone, so that a kernel can pack it and do nothing
  /// else.
  Graph graph;
  /// What kernels must write to memory: those outputs, the operands of opaque calls, and scatters
  /// with their clones.
  std::vector<NodeId> stored;
  /// For each in-place output, a clone of its node, which can copy it into the input after
  /// everything else has run; -1 for the other outputs.
  std::vector<NodeId> write_backs;
};

}  // namespace fusewright
