#include "fuzz/path_cover.h"

#include <gmock/gmock.h>

namespace fusewright::fuzz {
namespace {

struct Candidate {
  uint64_t seed = 0;
  ReachedPaths paths;
  /// Roughly, of compiling and running it, where compiling counts as 1.
  double cost = 1;
};

Candidate planned(Campaign campaign, const std::function<PlannedPaths(const Plan&)>& paths_of,
                  uint64_t seed) {
  constexpr double multiplications_per_compile = 1e7;
  Candidate candidate{seed};
  campaign.wants = [&](const Plan& plan) {
    const auto [paths, multiplications] = paths_of(plan);
    candidate.paths = paths;
    candidate.cost += multiplications / multiplications_per_compile;
    return false;
  };
  if (const std::optional<Failure> failure = campaign.firstFailure(seed, 1))
    ADD_FAILURE() << report(*failure);
  return candidate;
}

}  // namespace

void coverEveryPath(const Campaign& campaign,
                    const std::function<PlannedPaths(const Plan&)>& paths_of, ReachedPaths reached,
                    uint64_t least_seeds) {
  // A seed's schedule depends on the device, so some devices need more seeds than others.
  ReachedPaths offered = reached;
  std::vector<Candidate> candidates;
  for (uint64_t seed = 0; seed < 10 * least_seeds; ++seed) {
    candidates.push_back(planned(campaign, paths_of, seed));
    for (const auto& [path, is_taken] : candidates.back().paths) {
      reached.try_emplace(path, false);
      offered[path] |= is_taken;
    }
    const bool offers_all = !llvm::is_contained(llvm::make_second_range(offered), false);
    if (candidates.size() >= least_seeds && offers_all) break;
  }

  // A greedy set cover.
  const auto gain_of = [&](const Candidate& candidate) {
    const auto is_new = [&](const auto& path) { return path.second && !reached.at(path.first); };
    return static_cast<double>(llvm::count_if(candidate.paths, is_new)) / candidate.cost;
  };
  std::vector<Case> cases;
  while (true) {
    const Candidate& best = *std::ranges::max_element(candidates, {}, gain_of);
    if (gain_of(best) == 0) break;
    for (const auto& [path, is_taken] : best.paths) reached.at(path) |= is_taken;
    cases.push_back(campaign.caseOf(best.seed));
  }
  for (const auto& [path, is_reached] : reached)
    EXPECT_TRUE(is_reached) << "no case reached: " << path;
  if (const std::optional<Failure> failure = campaign.firstFailure(cases))
    FAIL() << report(*failure);
}

}  // namespace fusewright::fuzz
