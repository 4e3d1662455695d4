// The paths through attention's main loops and pieces.
#include <gmock/gmock.h>

#include "fuzz/path_cover.h"
#include "harness/test_device.h"
#include "lower/tile_program.h"

namespace fusewright::fuzz {
namespace {

ReachedPaths commonPaths(const Kernel& kernel, const TileProgram& program) {
  const std::optional<TileMask>& mask = program.mask;
  return {{"no mask", !mask},
          {"a mask of keys", mask && !mask->varies_with_rows},
          {"a mask of rows and keys", mask && mask->varies_with_rows},
          {"a mask with labels", mask && mask->sorted.is_in_order},
          {"an added mask", mask && mask->may_skip},
          {"latent values", program.sharesRightOperand()},
          {"separate values", !program.sharesRightOperand()},
          {"several tiles", program.position.count.value > program.schedule.stream_tile},
          {"several blocks of rows", program.row.count.value > program.schedule.rows},
          {"a gather", llvm::any_of(kernel.statements, [](const Statement& statement) {
             return does(statement, Operation::Kind::CheckIndex);
           })}};
}

ReachedPaths cpuPaths(const Kernel& kernel, const TileProgram& program) {
  const TileSchedule& schedule = program.schedule;
  const bool has_amx = schedule.cpu_products == CpuProducts::Amx;
  ReachedPaths paths = commonPaths(kernel, program);
  paths.insert({{"f32 multiply-adds", !schedule.multipliesBf16()},
                {"bf16 dot products", schedule.cpu_products == CpuProducts::Bf16Dot},
                {"AMX for 16 rows", has_amx && schedule.vector == 16},
                {"AMX for 32 rows", has_amx && schedule.vector == 32}});
  return paths;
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
       kernel.isForCpu() ? cpuPaths(kernel, program) : gpuPaths(kernel, program))
    paths[main_loop + " with " + path] = is_taken;
  return paths;
}

PlannedPaths attentionPathsOf(const Plan& plan) {
  PlannedPaths planned;
  for (const Step& step : plan.steps) {
    if (!step.runtime.tiles) continue;
    planned.paths = pathsOf(step.kernel);
    TileInfo padded = *step.runtime.tiles;
    padded.rows = std::max<int64_t>(padded.rows, std::get<TileSchedule>(step.schedule).rows);
    planned.multiplications += padded.multiplications();
  }
  return planned;
}

TEST(RandomAttention, ReachesEveryPath) {
  ReachedPaths main_loops{{testsOnCpu() ? "cpu" : "mma.sync", false}};
  if (!testsOnCpu() && testDevice().info().arch == 90) main_loops["wgmma"] = false;
  coverEveryPath({.make = randomAttention}, attentionPathsOf, main_loops, testsOnCpu() ? 100 : 400);
}

}  // namespace
}  // namespace fusewright::fuzz
