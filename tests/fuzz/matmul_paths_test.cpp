// The paths through the main loops of matmuls, and the kinds of epilogue.
#include <gmock/gmock.h>

#include "fuzz/path_cover.h"
#include "harness/test_device.h"
#include "ir/contraction.h"
#include "lower/matmul_program.h"

namespace fusewright::fuzz {
namespace {

ReachedPaths mainLoopPathsOf(const Step& step) {
  const MatmulProgram& program = *step.kernel.matmul_program;
  const TileSchedule& schedule = program.schedule;
  const FusedMatmul& matmul = program.matmul;
  const MatmulInfo& info = step.runtime.matmul.value();
  const OperandLayout& right = matmul.panels[0].right.layout;
  ReachedPaths paths{
      {"f16", info.operand_type == DType::F16},
      {"bf16", info.operand_type == DType::BF16},
      {"f8e4m3", info.operand_type == DType::F8E4M3},
      {"f8e5m2", info.operand_type == DType::F8E5M2},
      {"i8", info.operand_type == DType::I8},
      {"u8", info.operand_type == DType::U8},
      {"two 8-bit floats",
       isFloat8(info.operand_type) &&
           step.space.buffers[matmul.panels[0].right.buffer].dtype != info.operand_type},
      {"16-bit operands with an f32 result",
       info.tile_type == DType::F32 && !isFloat8(info.operand_type)},
      {"block scales", info.has_block_scales && program.steps.value > 1},
      {"a bias", info.has_bias},
      {"no bias", !info.has_bias},
      {"batches", info.batches > 1 && right.batch_stride != 0},
      {"batches that share an operand", info.batches > 1 && right.batch_stride == 0},
      {"two panels", info.panels == 2},
      {"more panels", info.panels > 2},
      {"a ring that wraps", program.steps.value > schedule.stages},
      {"a ragged depth", info.depth % 8 != 0},
      {"several bands", program.row_tiles.value > schedule.band * schedule.multicast},
      {"64-bit indices", step.kernel.index_bits == 64}};
  for (const int rows : {64, 128}) paths[fmt::format("{} rows", rows)] = schedule.rows == rows;
  for (const int columns : {64, 128, 192, 256})
    paths[fmt::format("{} columns", columns)] = schedule.columns == columns;
  for (const int layouts : {0, 1, 2, 3}) {
    paths[fmt::format("layouts {}", layouts)] =
        layouts == (matmul.left.layout.is_depth_major ? 2 : 0) + (right.is_depth_major ? 1 : 0);
  }
  if (schedule.main_loop != MainLoop::WgmmaMatmul) return paths;
  const int64_t tiles = info.batches * program.row_tiles.value * program.column_tiles.value;
  paths.insert(
      {{"multicast", schedule.multicast > 1 && program.row_tiles.value > 1},
       {"a block below the last row", schedule.multicast > 1 && program.row_tiles.value % 2 == 1},
       {"several tiles for a block", tiles > 2 * step.kernel.blocks.value}});
  return paths;
}

ReachedPaths epiloguePathsOf(const Step& step) {
  const TileSchedule& schedule = step.kernel.matmul_program->schedule;
  const Schedule& epilogue = schedule.epilogue.value();
  const MatmulInfo& info = step.runtime.matmul.value();
  const auto has_statement = [&](Statement::Kind kind) {
    return llvm::is_contained(
        llvm::map_range(step.kernel.statements, std::mem_fn(&Statement::kind)), kind);
  };
  const auto reduces = [&](llvm::ArrayRef<int> axes) {
    return llvm::any_of(step.runtime.reductions,
                        [&](const ReductionInfo& r) { return r.along == axisSetOf(axes); });
  };
  const bool has_slices = llvm::any_of(step.space.operations, [](const Operation& store) {
    return store.kind == Operation::Kind::Store && !store.mask.always();
  });
  std::set<int> stored;
  const bool has_halves = llvm::any_of(step.space.operations, [&](const Operation& store) {
    return store.kind == Operation::Kind::Store && !stored.insert(store.buffer).second;
  });
  return {{"interleaved halves", info.spread > 1},
          {"columns that read their neighbours",
           info.column_group > 1 && info.column_group < info.columns},
          {"results of several slices", has_slices},
          {"a result that is stored by halves", has_halves},
          {"a transposed access", !epilogue.staged.empty()},
          {"misaligned stores", epilogue.groups[0].vector == 1},
          {"prefetches", has_statement(Statement::Kind::Prefetch)},
          {"a reduction between warps", has_statement(Statement::Kind::Publish)},
          {"a reduction of each row", reduces(info.column_axes)},
          {"a reduction of each column", reduces(info.row_axes)},
          {"a reduction of groups", epilogue.groups.size() > 3},
          {"a reduction that is used again", step.runtime.reusesReduction()},
          {"partial results", !step.space.splits.empty()}};
}

ReachedPaths plainPathsOf(const Step& step) {
  ReachedPaths paths = mainLoopPathsOf(step);
  paths.merge(epiloguePathsOf(step));
  return paths;
}

/// Only the paths that groups change.
ReachedPaths groupedPathsOf(const Step& step) {
  const MatmulInfo& info = step.runtime.matmul.value();
  if (info.groups == 0) return {};
  const ReachedPaths plain = plainPathsOf(step);
  std::vector<std::string> names{"64 rows",
                                 "128 rows",
                                 "two panels",
                                 "a ring that wraps",
                                 "multicast",
                                 "several tiles for a block",
                                 "a transposed access"};
  std::string kind = "groups along K";
  if (info.gathers_rows) {
    kind = "gathered rows";
    names.emplace_back("f8e4m3");
  } else if (info.has_groups_of_rows) {
    kind = "groups of rows";
    names.insert(names.end(), {"f8e5m2", "several bands", "64-bit indices", "partial results",
                               "results of several slices", "a reduction that is used again"});
  }
  ReachedPaths paths{{"more groups than a warp has lanes", info.rowGroups() > warp_size}};
  for (const std::string& name : names) {
    if (const auto path = plain.find(name); path != plain.end())
      paths[fmt::format("{} and {}", kind, name)] = path->second;
  }
  return paths;
}

template <ReachedPaths (*PathsOf)(const Step&)>
PlannedPaths matmulPathsOf(const Plan& plan) {
  PlannedPaths planned;
  for (const Step& step : plan.steps) {
    const MatmulProgram* program = step.kernel.matmul_program.get();
    if (program == nullptr) continue;
    const TileSchedule& schedule = program->schedule;
    const std::string main_loop =
        schedule.main_loop == MainLoop::WgmmaMatmul ? "wgmma" : "mma.sync";
    planned.paths[main_loop] = true;
    for (const auto& [path, is_taken] : PathsOf(step))
      planned.paths[main_loop + " with " + path] |= is_taken;
    const Quantity row_tiles = program->row_tiles + step.runtime.matmul.value().rowGroups() - 1;
    const Quantity steps = program->batches * row_tiles * program->column_tiles * program->steps;
    planned.multiplications +=
        static_cast<double>(steps.value * schedule.rows * schedule.columns * chunk_lines);
  }
  return planned;
}

ReachedPaths mainLoopsOfDevice() {
  ReachedPaths main_loops{{"mma.sync", false}};
  if (testDevice().info().arch == 90) main_loops["wgmma"] = false;
  return main_loops;
}

TEST(RandomMatmuls, ReachEveryPath) {
  if (testsOnCpu()) GTEST_SKIP() << "a CPU generates no matmuls";
  coverEveryPath({.make = randomMatmul}, matmulPathsOf<plainPathsOf>, mainLoopsOfDevice(), 400);
}

TEST(RandomMatmuls, ReachEveryPathWithGroups) {
  if (testsOnCpu()) GTEST_SKIP() << "a CPU generates no matmuls";
  coverEveryPath({.make = randomGroupedMatmul}, matmulPathsOf<groupedPathsOf>, mainLoopsOfDevice(),
                 400);
}

}  // namespace
}  // namespace fusewright::fuzz
