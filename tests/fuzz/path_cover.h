// The random cases of RandomFusions are too few to reach the rarer paths of a main loop by chance.
// Planning is cheap beside running, so this plans many, and runs a few that take every path between
// them.
#pragma once

#include <map>

#include "fuzz/campaign.h"

namespace fusewright::fuzz {

/// Whether a kernel takes each path.
using ReachedPaths = std::map<std::string, bool>;

struct PlannedPaths {
  ReachedPaths paths;
  /// With those of the tiles' padding. The emulator's time grows with them.
  double multiplications = 0;
};

/// Fails the test if a case is wrong, or if none takes a path that `reached` or any plan names. It
/// plans `least_seeds` cases, and up to ten times as many if those miss a path.
void coverEveryPath(const Campaign& campaign,
                    const std::function<PlannedPaths(const Plan&)>& paths_of, ReachedPaths reached,
                    uint64_t least_seeds);

}  // namespace fusewright::fuzz
