// Resolves write-after-read hazards, so that a write can change its first operand in place.
#pragma once

#include "ir/graph.h"

namespace fusewright {

struct GraphWithSafeWrites {
  /// The first operand of each write is a clone or an earlier write, whose memory the write takes.
  Graph graph;
  /// The nodes that must be in memory before a write changes what they are computed from.
  std::vector<NodeId> saved;
};

/// A write normally goes into a copy of its operand. The writes that lead from an input to the
/// output that replaces it all go into one copy, which a plan need not make. Whatever is computed
/// from an old value of that input and is needed after the next write is saved before that write.
GraphWithSafeWrites resolveWriteHazards(const Graph& graph);

}  // namespace fusewright
