// The random attentions of RandomFusions are too few to reach the rarer paths by chance. Planning
// is cheap beside running, so this plans many, and runs a few that take every path between them.
#include <gmock/gmock.h>

#include "fuzz/campaign.h"
#include "harness/test_device.h"
#include "lower/tile_program.h"

namespace fusewright::fuzz {
namespace {

/// Whether a kernel takes each path.
using ReachedPaths = std::map<std::string, bool>;

ReachedPaths commonPaths(const Kernel& kernel, const TileProgram& program) {
  const std::optional<TileMask>& mask = program.mask;
  return {{"no mask", !mask},
          {"a mask of keys", mask && !mask->varies_with_rows},
          {"a mask of rows and keys", mask && mask->varies_with_rows},
          {"an added mask", mask && mask->may_skip},
          {"latent values", program.sharesRightOperand()},
          {"separate values", !program.sharesRightOperand()},
          {"several tiles", program.position.count.value > program.schedule.stream_tile},
          {"several blocks of rows", program.row.count.value > program.schedule.rows},
          {"a gather", llvm::any_of(kernel.statements, [](const Statement& statement) {
             return does(statement, Operation::Kind::CheckIndex);
           })}};
}

ReachedPaths gpuPaths(const Kernel& kernel, const TileProgram& program) {
  const TileSchedule& schedule = program.schedule;
  const std::optional<TileMask>& mask = program.mask;
  const auto& logits = std::get<ComputedOperand>(program.products[1].left);
  ReachedPaths paths = commonPaths(kernel, program);
  paths.insert({{"f16", program.operand_type == DType::F16},
                {"bf16", program.operand_type == DType::BF16},
                {"split keys", schedule.splits > 1},
                {"split keys in long runs", schedule.tiles_per_run > 1},
                {"split columns", schedule.column_parts > 1},
                {"a mask judged by spans", mask && mask->shows_all},
                {"a mask tested key by key", mask && !mask->shows_all},
                {"a factor in the exponential", logits.factor.has_value()},
                {"a cover", llvm::any_of(kernel.statements, [](const Statement& statement) {
                   return statement.kind == Statement::Kind::LoadCover;
                 })}});
  if (schedule.main_loop != MainLoop::WgmmaAttention) return paths;
  const std::optional<BoxSource>& tma = program.operands[1].tma;
  paths.insert({{"TMA", tma.has_value()},
                {"TMA by pages", tma && tma->is_paged},
                {"loads by threads", !tma},
                {"two producers", schedule.producers == 2},
                {"two consumers", schedule.rows > 64},
                {"equal shares", schedule.tile_scheduler == TileScheduler::EqualShares},
                {"the longest first", schedule.tile_scheduler == TileScheduler::LongestFirst}});
  return paths;
}

ReachedPaths pathsOf(const Kernel& kernel) {
  const TileProgram& program = *kernel.tile_program;
  const std::map<MainLoop, std::string> names{{MainLoop::CpuAttention, "cpu"},
                                              {MainLoop::MmaAttention, "mma.sync"},
                                              {MainLoop::WgmmaAttention, "wgmma"}};
  const std::string& main_loop = names.at(program.schedule.main_loop);
  ReachedPaths paths{{main_loop, true}};
  for (const auto& [path, is_taken] :
       kernel.isForCpu() ? commonPaths(kernel, program) : gpuPaths(kernel, program))
    paths[main_loop + " with " + path] = is_taken;
  return paths;
}

struct Candidate {
  uint64_t seed = 0;
  ReachedPaths paths;
  /// Roughly, of compiling and running it, where compiling counts as 1.
  double cost = 1;
};

Candidate planned(uint64_t seed) {
  constexpr double multiplications_per_compile = 1e7;
  Candidate candidate{seed};
  const auto note_paths = [&](const Plan& plan) {
    for (const Step& step : plan.steps) {
      if (!step.runtime.tiles) continue;
      candidate.paths = pathsOf(step.kernel);
      TileInfo padded = *step.runtime.tiles;
      padded.rows = std::max<int64_t>(padded.rows, std::get<TileSchedule>(step.schedule).rows);
      candidate.cost += padded.multiplications() / multiplications_per_compile;
    }
    return false;
  };
  const Campaign campaign{.make = randomAttention, .wants = note_paths};
  if (const std::optional<Failure> failure = campaign.firstFailure(seed, 1))
    ADD_FAILURE() << report(*failure);
  return candidate;
}

TEST(RandomAttention, ReachesEveryPath) {
  ReachedPaths reached{{testsOnCpu() ? "cpu" : "mma.sync", false}};
  if (!testsOnCpu() && testDevice().info().arch == 90) reached["wgmma"] = false;
  // A seed's schedule depends on the device, so some devices need more seeds than others.
  const uint64_t least_seeds = testsOnCpu() ? 100 : 400;
  ReachedPaths offered = reached;
  std::vector<Candidate> candidates;
  for (uint64_t seed = 0; seed < 10 * least_seeds; ++seed) {
    for (const auto& [path, is_taken] : candidates.emplace_back(planned(seed)).paths) {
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
  const Campaign campaign{.make = randomAttention};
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

}  // namespace
}  // namespace fusewright::fuzz
