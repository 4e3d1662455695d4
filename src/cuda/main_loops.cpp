#include "cuda/main_loops.h"

#include <fmt/ranges.h>

#include "cuda/thin_call.h"
#include "lower/matmul_program.h"
#include "schedule/main_loops.h"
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

/// The places of the program's operands that are streamed, or of those that are resident. The right
/// operands of the first products come first.
std::vector<int> operandsThatStream(const TileProgram& program, bool is_streamed) {
  std::vector<int> places;
  for (const auto& [place, operand] : llvm::enumerate(program.operands)) {
    if (operand.is_streamed == is_streamed) places.push_back(static_cast<int>(place));
  }
  return places;
}

void writeAttentionShape(const TileProgram& program, const WrittenPieces& pieces,
                         SourceWriter& out) {
  out.line("enum {{ depth = {}, width = {}, is_latent = {}, converts = {} }};",
           program.products.front().summed.count.value, program.products.back().columns.count.value,
           program.sharesRightOperand(), pieces.converts);
}

/// runtime/tiles/gradient_sums.cuh says what the lists are.
void writeGradientShape(const TileProgram& program, SourceWriter& out) {
  const std::vector<int> streamed = operandsThatStream(program, true);
  std::vector<int64_t> depths;
  std::vector<int64_t> streamed_columns;
  std::vector<int64_t> widths;
  std::vector<int64_t> rights;
  for (const TileProduct& product : program.products) {
    const bool is_first = !product.epilogue;
    const int64_t columns = (is_first ? product.summed : product.columns).count.value;
    const int64_t right = llvm::find(streamed, product.right) - streamed.begin();
    if (right == std::ssize(streamed_columns)) streamed_columns.push_back(columns);
    (is_first ? depths : widths).push_back(columns);
    if (!is_first) rights.push_back(right);
  }
  out.line("using Depths = Numbers<{}>;", fmt::join(depths, ", "));
  out.line("using Streamed = Numbers<{}>;", fmt::join(streamed_columns, ", "));
  out.line("using Widths = Numbers<{}>;", fmt::join(widths, ", "));
  out.line("using Rights = Numbers<{}>;", fmt::join(rights, ", "));
  const auto needs_threads = [](const OperandLoad& load) {
    return !load.tma || load.tma->is_paged;
  };
  out.line("enum {{ threads_load = {} }};", llvm::any_of(program.operands, needs_threads));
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
  out.line("enum {{ masks_rows = {} }};", program.mask && program.mask->varies_with_rows);
  if (program.products.back().combiner == Combiner::MaxSumExp)
    writeAttentionShape(program, pieces, out);
  else
    writeGradientShape(program, out);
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
  out.line("    {});", pieces.epilogues[0]);
}

/// So do both main loops of its backward pass.
void writeGradientCall(const TileProgram& program, const WrittenPieces& pieces,
                       std::string_view main_loop, SourceWriter& out) {
  out.line("{}<{}, Count, Shape>(tasks).run(", main_loop, dtypeName(program.operand_type));
  for (const bool is_streamed : {false, true}) {
    std::vector<std::string> operands;
    for (const int place : operandsThatStream(program, is_streamed))
      operands.push_back(pieces.operands[place]);
    out.line("    tupleOf({}),", fmt::join(operands, ", "));
  }
  out.line("    {},", pieces.mask);
  out.line("    ScorePieces{{tupleOf({}), {}}},", fmt::join(pieces.computed_operands, ", "),
           pieces.score_stores);
  out.line("    tupleOf({}));", fmt::join(pieces.epilogues, ", "));
}

}  // namespace

void emitTileProgram(const Kernel& kernel, SourceWriter& out, StatementSpelling statements) {
  const TileProgram& program = *kernel.tile_program;
  if (program.schedule.main_loop == MainLoop::ThinMatmul)
    return emitThinMatmul(kernel, out, statements);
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
    case MainLoop::MmaGradient: return writeGradientCall(program, pieces, "MmaGradient", out);
    case MainLoop::WgmmaGradient: return writeGradientCall(program, pieces, "WgmmaGradient", out);
    default: FW_BUG("the main loop is not for attention on a GPU");
  }
}

std::optional<MainLoop> mainLoopOf(const Kernel& kernel) {
  if (kernel.tile_program) return kernel.tile_program->schedule.main_loop;
  if (kernel.matmul_program) return kernel.matmul_program->schedule.main_loop;
  return std::nullopt;
}

std::vector<std::string_view> runtimeFilesOf(MainLoop main_loop) {
  using Names = std::vector<std::string_view>;
  const Names common{"tiles/pieces.cuh", "tiles/tasks.cuh", "tiles/tile_finder.cuh",
                     "tiles/thread_loads.cuh", "tiles/fragments.cuh"};
  const Names mma{"tiles/mma_sync.cuh", "tiles/padded_tiles.cuh"};
  const Names wgmma{"hopper.cuh", "tiles/pipeline.cuh", "tiles/tma_loads.cuh",
                    "tiles/tile_names.cuh", "tiles/tile_schedulers.cuh"};
  const auto with = [&](const Names& instruction, const Names& own) {
    const auto all = llvm::concat<const std::string_view>(common, instruction, own);
    return Names(all.begin(), all.end());
  };
  switch (main_loop) {
    case MainLoop::MmaAttention:
      return with(mma, {"tiles/online_softmax.cuh", "tiles/attention_mma.cuh"});
    case MainLoop::WgmmaAttention:
      return with(wgmma, {"tiles/online_softmax.cuh", "tiles/attention_shared_memory.cuh",
                          "tiles/attention_producer.cuh", "tiles/attention_consumer.cuh",
                          "tiles/attention_wgmma.cuh"});
    case MainLoop::MmaGradient:
      return with(mma, {"tiles/lists.cuh", "tiles/gradient_sums.cuh", "tiles/gradient_mma.cuh"});
    case MainLoop::WgmmaGradient:
      return with(wgmma,
                  {"tiles/lists.cuh", "tiles/gradient_sums.cuh", "tiles/gradient_wgmma.cuh"});
    case MainLoop::MmaMatmul:
      return {"tiles/mma_sync.cuh", "tiles/matmul_tasks.cuh", "tiles/matmul_tiles.cuh",
              "tiles/matmul_mma.cuh"};
    case MainLoop::WgmmaMatmul:
      return {"hopper.cuh", "tiles/pipeline.cuh", "tiles/matmul_tasks.cuh",
              "tiles/matmul_tiles.cuh", "tiles/matmul_wgmma.cuh"};
    case MainLoop::ThinMatmul:
      return {"tiles/mma_sync.cuh", "tiles/lists.cuh", "tiles/pairs.cuh", "tiles/matmul_thin.cuh"};
    default: FW_BUG("the main loop is not for a GPU");
  }
}

bool mayCallFunctions(MainLoop main_loop) {
  return !loadsByTma(main_loop);
}

}  // namespace fusewright
