// Graph rewrites. Each keeps the inputs and the requirements.
#pragma once

#include "ir/graph.h"

namespace fusewright {

/// Evaluates elementwise ops whose operands are all constants.
Graph foldConstants(const Graph& graph);

/// Skips rounding to a narrow float and widening again, where that can change nothing.
Graph removeRoundTrips(const Graph& graph);

/// Skips adding 0 to an integer and multiplying it by 1, as a range with its usual start and step
/// does. It also skips an `and` with true or with `iota >= 0`, which a mask is often built on.
Graph removeIdentities(const Graph& graph);

/// Merges nodes with the same op, attributes and operands. Constants are compared by their bits.
Graph eliminateCommonSubexpressions(const Graph& graph);

/// Drops the nodes that no output needs, except inputs.
Graph removeDeadCode(const Graph& graph);

/// All of the above, which keep the bits of every output.
Graph simplify(const Graph& graph);

/// Turns a written-out sum(exp(x - max(x))) into an online softmax, and sum((x - mean(x))^2) into
/// Welford's method, which both take one sweep over x. Only those sums change their last bits. The
/// graph is simplified.
Graph fuseStatistics(const Graph& graph);

}  // namespace fusewright
