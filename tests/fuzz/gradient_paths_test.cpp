// The paths through the main loops of attention's backward pass.
#include <gmock/gmock.h>

#include "fuzz/path_cover.h"
#include "harness/test_device.h"
#include "lower/tile_program.h"

namespace fusewright::fuzz {
namespace {

ReachedPaths pathsOfGradient(const TileProgram& program, const TileInfo& tiles) {
  const TileSchedule& schedule = program.schedule;
  const std::optional<TileMask>& mask = program.mask;
  const auto is_tma = [](const OperandLoad& load) { return load.tma.has_value(); };
  ReachedPaths paths{{"one first product", tiles.firsts == 1},
                     {"two first products", tiles.firsts == 2},
                     {"one last product", tiles.lasts().size() == 1},
                     {"two last products", tiles.lasts().size() == 2},
                     {"a right operand of its own", std::ssize(tiles.operands) > 2 * tiles.firsts},
                     {"f16", program.operand_type == DType::F16},
                     {"bf16", program.operand_type == DType::BF16},
                     {"stores of scores", program.score_stores.has_value()},
                     {"no mask", !mask},
                     {"a mask judged by spans", mask && mask->shows_all},
                     {"a mask tested by positions", mask && !mask->shows_all},
                     {"an added mask", mask && mask->may_skip},
                     {"several tiles", tiles.stream_length > schedule.stream_tile},
                     {"several blocks of rows", tiles.rows > schedule.rows}};
  if (schedule.main_loop == MainLoop::CpuGradient) {
    for (const auto products : {CpuProducts::F32, CpuProducts::Bf16Dot, CpuProducts::Amx})
      paths.emplace(describe(products), schedule.cpu_products == products);
  }
  if (schedule.main_loop != MainLoop::WgmmaGradient) return paths;
  paths.insert({{"only TMA", llvm::all_of(program.operands, is_tma)},
                {"loads by threads", !llvm::all_of(program.operands, is_tma)},
                {"two consumers", schedule.rows > 64},
                {"long tiles", schedule.stream_tile > 64},
                {"persistent blocks", schedule.max_blocks > 0}});
  return paths;
}

PlannedPaths gradientPathsOf(const Plan& plan) {
  const std::map<MainLoop, std::string> names{{MainLoop::CpuGradient, "cpu"},
                                              {MainLoop::MmaGradient, "mma.sync"},
                                              {MainLoop::WgmmaGradient, "wgmma"}};
  PlannedPaths planned;
  for (const Step& step : plan.steps) {
    if (!step.runtime.tiles) continue;
    const TileProgram& program = *step.kernel.tile_program;
    const std::string& main_loop = names.at(program.schedule.main_loop);
    planned.paths[main_loop] = true;
    for (const auto& [path, is_taken] : pathsOfGradient(program, *step.runtime.tiles))
      planned.paths[main_loop + " with " + path] |= is_taken;
    TileInfo padded = *step.runtime.tiles;
    padded.rows = std::max<int64_t>(padded.rows, program.schedule.rows);
    planned.multiplications += padded.multiplications();
  }
  return planned;
}

TEST(RandomAttentionGradients, ReachEveryPath) {
  ReachedPaths main_loops{{testsOnCpu() ? "cpu" : "mma.sync", false}};
  if (testDevice().info().arch == 90) main_loops["wgmma"] = false;
  coverEveryPath({.make = randomAttentionGradient}, gradientPathsOf, main_loops, 200);
}

}  // namespace
}  // namespace fusewright::fuzz
