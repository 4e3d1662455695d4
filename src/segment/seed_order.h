// The order that checks and writes need among segments, beyond that of the data that they pass on.
#pragma once

#include <utility>
#include <vector>

#include "indexing/bound_graph.h"
#include "ir/segment.h"

namespace fusewright {

/// `check` is a node that fails in just the calls in which `node` should.
struct SeparateCheck {
  NodeId node = 0;
  NodeId check = 0;
};

/// Moves the seed of each check to the place of its node; `checks` are in the order of those nodes.
/// With `stops_at_faults`, a check goes to the very start instead, unless it depends on a write.
///
/// Returns pairs of seeds that must keep their order. A write stays after the readers of the memory
/// that it changes, and after earlier opaque calls. With `stops_at_faults`, whatever changes an
/// input also stays after the earlier checks and opaque calls, since those may fail the call.
std::vector<std::pair<int, int>> orderSeeds(const BoundGraph& bound, std::vector<Segment>& seeds,
                                            llvm::ArrayRef<SeparateCheck> checks,
                                            bool stops_at_faults);

}  // namespace fusewright
