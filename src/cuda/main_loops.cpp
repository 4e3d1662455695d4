#include "cuda/main_loops.h"

#include "lower/matmul_program.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

const char* className(TileScheduler tile_scheduler) {
  switch (tile_scheduler) {
    case TileScheduler::RoundRobin: return "RoundRobin";
    case TileScheduler::LongestFirst: return "LongestFirst";
    case TileScheduler::EqualShares: return "EqualShares";
  }
  FW_BUG("unknown tile scheduler");
}

/// Whether the main loop can count in 32 bits, even if the offsets in a large cache need 64.
bool countsAreSmall(const TileProgram& program) {
  constexpr double limit = 1 << 28;
  const auto most = [](const Loop& loop) { return static_cast<double>(loop.count.highest()); };
  const double most_tasks = most(program.batch) * most(program.split) * most(program.row_vector);
  return std::max({most(program.position), most(program.row), most_tasks}) < limit;
}

void writeShape(const Kernel& kernel, const WrittenPieces& pieces, SourceWriter& out) {
  const TileProgram& program = *kernel.tile_program;
  const TileSchedule& schedule = program.schedule;
  out.open("struct Shape");
  out.line("enum {{ rows = {}, stream_tile = {}, column_parts = {}, tiles_per_run = {} }};",
           schedule.rows, schedule.stream_tile, schedule.column_parts, schedule.tiles_per_run);
  out.line("enum {{ producers = {}, stages = {}, resident_stages = {} }};", schedule.producers,
           schedule.stages, schedule.resident_stages);
  out.line("enum {{ threads = {}, shared_bytes = {} }};", kernel.threads,
           kernel.dynamic_shared_bytes);
  out.line("enum {{ depth = {}, width = {}, is_latent = {} }};",
           program.products.front().summed.count.value, program.products.back().columns.count.value,
           program.sharesRightOperand());
  out.line("enum {{ masks_rows = {}, converts = {} }};",
           program.mask && program.mask->varies_with_rows, pieces.converts);
  out.close(";");
}

void writeTasks(const Kernel& kernel, SourceWriter& out) {
  const TileProgram& program = *kernel.tile_program;
  out.line("using Count = {};",
           kernel.index_bits == 64 && countsAreSmall(program) ? "i32" : "Index");
  const auto count = [&](const Loop& loop) {
    return fmt::format("Count({})", out.index(loop.count).text);
  };
  out.line("const Tasks<Count, Shape> tasks{{{}, {}, {}, {}}};", count(program.batch),
           count(program.row), count(program.position), count(program.split));
}

/// Both of attention's main loops take the same arguments.
void writeAttentionCall(const TileProgram& program, const WrittenPieces& pieces,
                        const std::string& main_loop, SourceWriter& out) {
  const std::string values = program.sharesRightOperand() ? "nullptr" : pieces.operands[2];
  out.line("{}(tasks).run(", main_loop);
  for (const std::string& argument :
       {pieces.operands[0], pieces.operands[1], values, pieces.mask, pieces.computed_operands[0]})
    out.line("    {},", argument);
  out.line("    {});", pieces.epilogue);
}

}  // namespace

void emitTileProgram(const Kernel& kernel, SourceWriter& out, StatementSpelling statements) {
  const TileProgram& program = *kernel.tile_program;
  const WrittenPieces pieces = writePieces(kernel, out, statements);
  out.blankLine();
  writeShape(kernel, pieces, out);
  writeTasks(kernel, out);
  const std::string_view type = dtypeName(program.operand_type);
  switch (program.schedule.main_loop) {
    case MainLoop::MmaAttention:
      return writeAttentionCall(program, pieces,
                                fmt::format("MmaAttention<{}, Count, Shape>", type), out);
    case MainLoop::WgmmaAttention:
      return writeAttentionCall(program, pieces,
                                fmt::format("WgmmaAttention<{}, Count, Shape, {}<Count, Shape>>",
                                            type, className(program.schedule.tile_scheduler)),
                                out);
    default: FW_BUG("the main loop is not for attention on a GPU");
  }
}

std::optional<MainLoop> mainLoopOf(const Kernel& kernel) {
  if (kernel.tile_program) return kernel.tile_program->schedule.main_loop;
  if (kernel.matmul_program) return kernel.matmul_program->schedule.main_loop;
  return std::nullopt;
}

std::vector<std::string_view> runtimeFilesOf(MainLoop main_loop) {
  std::vector<std::string_view> names{"tiles/pieces.cuh", "tiles/tasks.cuh",
                                      "tiles/tile_finder.cuh", "tiles/thread_loads.cuh"};
  switch (main_loop) {
    case MainLoop::MmaAttention:
      names.insert(names.end(),
                   {"tiles/mma_sync.cuh", "tiles/online_softmax.cuh", "tiles/attention_mma.cuh"});
      break;
    case MainLoop::WgmmaAttention:
      names.insert(names.end(),
                   {"hopper.cuh", "tiles/pipeline.cuh", "tiles/tma_loads.cuh",
                    "tiles/tile_schedulers.cuh", "tiles/online_softmax.cuh",
                    "tiles/attention_shared_memory.cuh", "tiles/attention_producer.cuh",
                    "tiles/attention_consumer.cuh", "tiles/attention_wgmma.cuh"});
      break;
    case MainLoop::MmaMatmul:
      return {"tiles/mma_sync.cuh", "tiles/matmul_tiles.cuh", "tiles/matmul_mma.cuh"};
    case MainLoop::WgmmaMatmul:
      return {"hopper.cuh", "tiles/pipeline.cuh", "tiles/matmul_tiles.cuh",
              "tiles/matmul_wgmma.cuh"};
    case MainLoop::CpuAttention: break;
  }
  return names;
}

bool mayCallFunctions(MainLoop main_loop) {
  return main_loop != MainLoop::WgmmaAttention && main_loop != MainLoop::WgmmaMatmul;
}

}  // namespace fusewright
